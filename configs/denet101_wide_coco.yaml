_BASE_: denet101_skip_coco.yaml
MODEL:
  DENET:
    STRIDE: 4
    DECODER:
      CHANNELS: (1024, 512, 256)
    CORNERS:
      LOSS_WEIGHT: 200.0
    SEARCH:
      MAX_BOXES: 2304
    HEAD:
      ROIS_PER_IMAGE: 2304
OUTPUT_DIR: output/denet101_wide_coco
