# DeNet+ on Detectron2's FPN. The head reads every level.
_BASE_: ../denet18_plus_coco.yaml
MODEL:
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res3, res4, res5]
  FPN:
    IN_FEATURES: [res3, res4, res5]
    OUT_CHANNELS: 128
  DENET:
    HEAD:
      CONTEXT_STRIDES: (16, 32)
SOLVER:
  BASE_LR: 0.001 # the FPN has no batch norm, which DeNet+'s higher rate relies on
  RESNET_LR_FACTOR: 0.3
OUTPUT_DIR: output/denet18_fpn_coco
