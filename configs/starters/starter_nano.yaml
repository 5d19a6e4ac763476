_BASE_: [../denet_nano_voc.yaml, ../base/starter.yaml]
MODEL:
  BACKBONE:
    FREEZE_AT: 4
SOLVER:
  EPOCHS: 11.6
OUTPUT_DIR: output/starter_nano
