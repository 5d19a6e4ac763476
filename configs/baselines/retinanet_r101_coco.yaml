_BASE_: ../base/retinanet.yaml
MODEL:
  WEIGHTS: hf://timm/resnet101.tv_in1k
  RESNETS:
    DEPTH: 101
OUTPUT_DIR: output/retinanet_r101_coco
