_BASE_: base/paper.yaml
MODEL:
  WEIGHTS: hf://timm/resnet101.tv_in1k
  RESNETS:
    DEPTH: 101
    RES2_OUT_CHANNELS: 256
  DENET:
    DECODER:
      CHANNELS: (384, 192)
    CORNERS:
      LOSS_WEIGHT: 50.0 # the paper needed this on COCO to converge
    HEAD:
      FEATURES: 128
      FC_DIMS: (2048, 1536, 1024, 768)
OUTPUT_DIR: output/denet101_coco
