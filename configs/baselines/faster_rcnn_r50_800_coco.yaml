# The model zoo's architecture and test size, for timing.
_BASE_: faster_rcnn_r50_coco.yaml
MODEL:
  BACKBONE:
    FREEZE_AT: 2
  RESNETS:
    NORM: FrozenBN
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
  ROI_HEADS:
    SCORE_THRESH_TEST: 0.05
INPUT:
  MIN_SIZE_TRAIN: (800,)
  MAX_SIZE_TRAIN: 1333
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1333
OUTPUT_DIR: output/faster_rcnn_r50_800_coco
