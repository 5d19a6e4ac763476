# What the shipped detectors share: they know VOC2007 trainval alone.
DATASETS:
  TRAIN: ("denet_voc_2007_trainval",)
TEST:
  COVERAGE_ROIS: 0
SEED: 0
