# The second of two runs. docs/starters.md has the first.
_BASE_: [../denet_nano_voc.yaml, ../base/starter.yaml]
MODEL:
  BACKBONE:
    FREEZE_AT: 3
INPUT:
  MIN_SIZE_TRAIN: (320,)
  MAX_SIZE_TRAIN: 320
  MIN_SIZE_TEST: 352
  MAX_SIZE_TEST: 352
SOLVER:
  IMS_PER_BATCH: 16
  IMS_PER_PASS: 16
  BASE_LR: 0.004
  RESNET_LR_FACTOR: 0.1
  EPOCHS: 17.8
SEED: 1
OUTPUT_DIR: output/starter_nano
