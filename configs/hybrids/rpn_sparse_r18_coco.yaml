# Faster R-CNN with the sparse head in place of ROIAlign and its box head.
_BASE_: ../baselines/faster_rcnn_r18_coco.yaml
MODEL:
  ROI_HEADS:
    NAME: SparseROIHeads
OUTPUT_DIR: output/rpn_sparse_r18_coco
