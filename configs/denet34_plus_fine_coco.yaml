_BASE_: [denet34_plus_coco.yaml, base/fine.yaml]
OUTPUT_DIR: output/denet34_plus_fine_coco
