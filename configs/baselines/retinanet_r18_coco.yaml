# Cut down for a CPU as denet18_plus is.
_BASE_: ../base/retinanet.yaml
MODEL:
  WEIGHTS: hf://timm/resnet18.tv_in1k
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
  BACKBONE:
    FREEZE_AT: 2
  FPN:
    OUT_CHANNELS: 128
OUTPUT_DIR: output/retinanet_r18_coco
