_BASE_: [../denet18_plus_fine_voc.yaml, ../base/starter.yaml]
MODEL:
  BACKBONE:
    FREEZE_AT: 5
INPUT:
  MIN_SIZE_TRAIN: (352,)
  MAX_SIZE_TRAIN: 352
  MIN_SIZE_TEST: 352
  MAX_SIZE_TEST: 352
SOLVER:
  EPOCHS: 30.0
OUTPUT_DIR: output/starter_r18
