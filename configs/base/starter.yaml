# What the shipped detectors share: they know VOC2007 trainval alone, and a CPU can train them.
DATASETS:
  TRAIN: ("denet_voc_2007_trainval",)
INPUT:
  MIN_SIZE_TRAIN: (256,)
  MAX_SIZE_TRAIN: 256
  MIN_SIZE_TEST: 288
  MAX_SIZE_TEST: 288
SOLVER:
  IMS_PER_BATCH: 8
TEST:
  COVERAGE_ROIS: 0
SEED: 0
