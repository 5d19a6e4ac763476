_BASE_: ../base/retinanet.yaml
MODEL:
  WEIGHTS: hf://timm/resnet50.tv_in1k
  RESNETS:
    DEPTH: 50
OUTPUT_DIR: output/retinanet_r50_coco
