_BASE_: base/paper.yaml
OUTPUT_DIR: output/denet34_coco
