# DeNet+ on a frozen DINOv2-S: the most accurate model, and the slowest.
_BASE_: [base/plus.yaml, base/fine.yaml]
MODEL:
  DENET:
    BACKBONE: timm/vit_small_patch14_dinov2.lvd142m
    DECODER:
      TOP_CHANNELS: 256
      CHANNELS: (128, 64)
    HEAD:
      FC_DIMS: (384, 512)
SOLVER:
  BASE_LR: 0.003
OUTPUT_DIR: output/denet_vit_coco
