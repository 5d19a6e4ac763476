_BASE_: [denet50_plus_coco.yaml, base/fine.yaml]
OUTPUT_DIR: output/denet50_plus_fine_coco
