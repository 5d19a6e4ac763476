# Keypoint R-CNN on corner proposals.
_BASE_: corner_rcnn_r18_coco.yaml
MODEL:
  KEYPOINT_ON: True
  ROI_HEADS:
    NUM_CLASSES: 1
    SCORE_THRESH_TEST: 0.05
  ROI_KEYPOINT_HEAD:
    CONV_DIMS: (128, 128, 128, 128)
DATASETS:
  TRAIN: ("keypoints_coco_2017_train",)
  TEST: ("keypoints_coco_2017_val",)
OUTPUT_DIR: output/corner_keypoint_r18_coco
