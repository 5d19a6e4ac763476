# The sparse head on stored proposals.
_BASE_: ../baselines/fast_rcnn_r18_coco.yaml
MODEL:
  ROI_HEADS:
    NAME: SparseROIHeads
OUTPUT_DIR: output/fast_sparse_r18_coco
