_BASE_: [../denet_vit_voc.yaml, ../base/starter.yaml]
SOLVER:
  EPOCHS: 3.0
OUTPUT_DIR: output/starter
