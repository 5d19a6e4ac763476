# Faster R-CNN with the sparse head in place of ROIAlign and its box head.
_BASE_: ../baselines/faster_rcnn_r18_coco.yaml
MODEL:
  ROI_HEADS:
    NAME: SparseROIHeads
    BATCH_SIZE_PER_IMAGE: 512 # Detectron2's default: this head has MODEL.DENET.HEAD.ROIS_PER_IMAGE
OUTPUT_DIR: output/rpn_sparse_r18_coco
