_BASE_: base/plus.yaml
MODEL:
  WEIGHTS: hf://timm/resnet101.tv_in1k
  RESNETS:
    DEPTH: 101
OUTPUT_DIR: output/denet101_plus_coco
