_BASE_: [../denet_nano_voc.yaml, ../base/starter.yaml]
MODEL:
  BACKBONE:
    FREEZE_AT: 4
SOLVER:
  EPOCHS: 6.0
OUTPUT_DIR: output/starter_nano
