_BASE_: base/plus.yaml
MODEL:
  WEIGHTS: hf://timm/resnet50.tv_in1k
  RESNETS:
    DEPTH: 50
OUTPUT_DIR: output/denet50_plus_coco
