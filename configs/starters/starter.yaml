_BASE_: [../denet_vit_voc.yaml, ../base/starter.yaml]
INPUT:
  MIN_SIZE_TRAIN: (448,)
  MAX_SIZE_TRAIN: 448
  MIN_SIZE_TEST: 448
  MAX_SIZE_TEST: 448
SOLVER:
  EPOCHS: 40.0
OUTPUT_DIR: output/starter
