_BASE_: base/plus.yaml
MODEL:
  WEIGHTS: hf://timm/resnet18.tv_in1k
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
OUTPUT_DIR: output/denet18_plus_coco
