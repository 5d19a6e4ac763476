# The last of three runs. docs/starters.md has the others.
_BASE_: [../denet_vit_voc.yaml, ../base/starter.yaml]
INPUT:
  MIN_SIZE_TRAIN: (416,)
  MAX_SIZE_TRAIN: 416
  MIN_SIZE_TEST: 448
  MAX_SIZE_TEST: 448
SOLVER:
  BASE_LR: 0.0004
  EPOCHS: 0.25
SEED: 2
OUTPUT_DIR: output/starter
