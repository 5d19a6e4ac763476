_BASE_: denet_nano_coco.yaml
MODEL:
  ROI_HEADS:
    NUM_CLASSES: 20
DATASETS:
  TRAIN: ("denet_voc_2007_trainval", "denet_voc_2012_trainval")
  TEST: ("denet_voc_2007_test",)
TEST:
  COVERAGE_ROIS: 300
OUTPUT_DIR: output/denet_nano_voc
