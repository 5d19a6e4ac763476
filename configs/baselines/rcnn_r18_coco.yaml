# R-CNN: each stored proposal is warped to 128 pixels and goes through the ResNet.
_BASE_: fast_rcnn_r18_coco.yaml
MODEL:
  BACKBONE:
    NAME: build_pixel_backbone
  RESNETS:
    OUT_FEATURES: [res5]
  ROI_HEADS:
    IN_FEATURES: [pixels]
    BATCH_SIZE_PER_IMAGE: 16
  ROI_BOX_HEAD:
    NAME: ResNetBoxHead
    POOLER_RESOLUTION: 128
OUTPUT_DIR: output/rcnn_r18_coco
