# DeNet+ on a timm network, which brings its own weights and normalisation.
_BASE_: ../denet18_plus_coco.yaml
MODEL:
  DENET:
    BACKBONE: timm/mobilenetv4_conv_small.e2400_r224_in1k
OUTPUT_DIR: output/denet_mobilenetv4_coco
