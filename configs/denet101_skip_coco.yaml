_BASE_: denet101_coco.yaml
MODEL:
  DENET:
    DECODER:
      SKIP: identity
OUTPUT_DIR: output/denet101_skip_coco
