_BASE_: [../denet_nano_voc.yaml, ../base/starter.yaml]
INPUT:
  MIN_SIZE_TRAIN: (416,)
  MAX_SIZE_TRAIN: 416
  MIN_SIZE_TEST: 416
  MAX_SIZE_TEST: 416
  AUGMENT:
    COLOR: 0.4
    MOSAIC: 0.15
SOLVER:
  IMS_PER_BATCH: 64
  IMS_PER_PASS: 64
  EPOCHS: 150.0
OUTPUT_DIR: output/starter_nano
