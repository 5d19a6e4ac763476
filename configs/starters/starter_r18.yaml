_BASE_: [../denet18_plus_fine_voc.yaml, ../base/starter.yaml]
MODEL:
  BACKBONE:
    FREEZE_AT: 5
SOLVER:
  EPOCHS: 2.9
OUTPUT_DIR: output/starter_r18
