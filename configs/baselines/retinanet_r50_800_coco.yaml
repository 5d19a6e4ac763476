# The model zoo's architecture and test size, for timing.
_BASE_: retinanet_r50_coco.yaml
MODEL:
  BACKBONE:
    FREEZE_AT: 2
  RESNETS:
    NORM: FrozenBN
  ANCHOR_GENERATOR:
    SIZES: [[32, 40.3, 50.8], [64, 80.6, 101.6], [128, 161.3, 203.2], [256, 322.5, 406.4], [512, 645.1, 812.7]]
  RETINANET:
    SCORE_THRESH_TEST: 0.05
INPUT:
  MIN_SIZE_TRAIN: (800,)
  MAX_SIZE_TRAIN: 1333
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1333
OUTPUT_DIR: output/retinanet_r50_800_coco
