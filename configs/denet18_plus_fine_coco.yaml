_BASE_: [denet18_plus_coco.yaml, base/fine.yaml]
MODEL:
  DENET:
    DECODER:
      CHANNELS: (128, 128, 64)
OUTPUT_DIR: output/denet18_plus_fine_coco
