_BASE_: [../denet_nano_voc.yaml, ../base/starter.yaml]
INPUT:
  MIN_SIZE_TRAIN: (384,)
  MAX_SIZE_TRAIN: 384
  MIN_SIZE_TEST: 384
  MAX_SIZE_TEST: 384
  AUGMENT:
    COLOR: 0.4
    MOSAIC: 0.15
SOLVER:
  IMS_PER_BATCH: 64
  IMS_PER_PASS: 64
  EPOCHS: 100.0
OUTPUT_DIR: output/starter_nano
