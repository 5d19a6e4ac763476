_BASE_: denet34_skip_coco.yaml
MODEL:
  DENET:
    STRIDE: 4
    DECODER:
      CHANNELS: (256, 128, 64)
    CORNERS:
      LOSS_WEIGHT: 400.0
    SEARCH:
      MAX_BOXES: 2304
    HEAD:
      ROIS_PER_IMAGE: 2304
      FEATURES: 48
      GRID_SIZE: 10
OUTPUT_DIR: output/denet34_wide_coco
