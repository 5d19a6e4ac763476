# DeNet+'s boxes with Mask R-CNN's mask head.
_BASE_: ../denet18_plus_coco.yaml
MODEL:
  MASK_ON: True
  ROI_HEADS:
    IN_FEATURES: [p3, p4]
    BATCH_SIZE_PER_IMAGE: 64 # a quarter of them train the mask head
    SCORE_THRESH_TEST: 0.05
  ROI_MASK_HEAD:
    NUM_CONV: 4
    CONV_DIM: 128
SOLVER:
  BASE_LR: 0.001 # the mask head has no batch norm, which DeNet+'s higher rate relies on
  RESNET_LR_FACTOR: 0.3
OUTPUT_DIR: output/denet18_mask_coco
