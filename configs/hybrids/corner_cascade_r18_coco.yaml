# Cascade R-CNN's three box heads on corner proposals.
_BASE_: corner_rcnn_r18_coco.yaml
MODEL:
  ROI_HEADS:
    NAME: CascadeROIHeads
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: True
OUTPUT_DIR: output/corner_cascade_r18_coco
