# Cut down for a CPU as denet18_plus is.
_BASE_: ../base/faster_rcnn.yaml
MODEL:
  WEIGHTS: hf://timm/resnet18.tv_in1k
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
  BACKBONE:
    FREEZE_AT: 2
  FPN:
    OUT_CHANNELS: 128
  RPN:
    PRE_NMS_TOPK_TRAIN: 500
    PRE_NMS_TOPK_TEST: 500
    POST_NMS_TOPK_TRAIN: 256
    POST_NMS_TOPK_TEST: 256
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 128
OUTPUT_DIR: output/faster_rcnn_r18_coco
