_BASE_: [../denet_vit_voc.yaml, ../base/starter.yaml]
SOLVER:
  EPOCHS: 2.9
OUTPUT_DIR: output/starter
