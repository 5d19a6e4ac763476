# The model zoo's architecture and test size, for timing.
_BASE_: faster_rcnn_r50_800_coco.yaml
MODEL:
  WEIGHTS: hf://timm/resnet101.tv_in1k
  RESNETS:
    DEPTH: 101
OUTPUT_DIR: output/faster_rcnn_r101_800_coco
