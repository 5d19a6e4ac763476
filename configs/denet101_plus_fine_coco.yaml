_BASE_: [denet101_plus_coco.yaml, base/fine.yaml]
OUTPUT_DIR: output/denet101_plus_fine_coco
