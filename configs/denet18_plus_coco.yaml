# Cut down for a CPU: a narrower decoder, and a frozen first stage.
_BASE_: base/plus.yaml
MODEL:
  WEIGHTS: hf://timm/resnet18.tv_in1k
  BACKBONE:
    FREEZE_AT: 2
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
  DENET:
    DECODER:
      CHANNELS: (128, 128)
SOLVER:
  BASE_LR: 0.005
  RESNET_LR_FACTOR: 0.06
OUTPUT_DIR: output/denet18_plus_coco
