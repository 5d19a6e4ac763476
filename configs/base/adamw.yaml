# The training of DeNet+, which the baselines share.
_BASE_: common.yaml
TEST:
  FOLLOW_CROWDS: True
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 32
  BASE_LR: 0.002
  RESNET_LR_FACTOR: 0.1
  WEIGHT_DECAY: 0.05
  EPOCHS: 36.0
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 200
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_TYPE: norm
    CLIP_VALUE: 10.0
