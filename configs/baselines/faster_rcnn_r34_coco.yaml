_BASE_: ../base/faster_rcnn.yaml
MODEL:
  WEIGHTS: hf://timm/resnet34.tv_in1k
  RESNETS:
    DEPTH: 34
    RES2_OUT_CHANNELS: 64
OUTPUT_DIR: output/faster_rcnn_r34_coco
