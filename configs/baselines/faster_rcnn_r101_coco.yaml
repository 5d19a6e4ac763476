_BASE_: ../base/faster_rcnn.yaml
MODEL:
  WEIGHTS: hf://timm/resnet101.tv_in1k
  RESNETS:
    DEPTH: 101
OUTPUT_DIR: output/faster_rcnn_r101_coco
