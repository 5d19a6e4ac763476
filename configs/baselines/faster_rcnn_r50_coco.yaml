_BASE_: ../base/faster_rcnn.yaml
MODEL:
  WEIGHTS: hf://timm/resnet50.tv_in1k
  RESNETS:
    DEPTH: 50
OUTPUT_DIR: output/faster_rcnn_r50_coco
