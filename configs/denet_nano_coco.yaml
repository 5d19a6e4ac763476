# DeNet+ on MobileNetV4: the fastest model.
_BASE_: base/plus.yaml
MODEL:
  DENET:
    BACKBONE: timm/mobilenetv4_conv_small.e2400_r224_in1k
    DECODER:
      TOP_CHANNELS: 128
      CHANNELS: (96, 48)
    SEARCH:
      MAX_BOXES: 128
    HEAD:
      GRID: OffsetGrid
      FEATURES: 32
      CONTEXT_STRIDES: (16, 32)
      SCENE: True
      FC_DIMS: (256, 256)
SOLVER:
  BASE_LR: 0.005
  RESNET_LR_FACTOR: 0.15
OUTPUT_DIR: output/denet_nano_coco
