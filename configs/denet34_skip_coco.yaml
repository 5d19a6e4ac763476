_BASE_: denet34_coco.yaml
MODEL:
  DENET:
    DECODER:
      SKIP: identity
OUTPUT_DIR: output/denet34_skip_coco
