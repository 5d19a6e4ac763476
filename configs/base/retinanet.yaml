# Detectron2's RetinaNet with DeNet+'s input, augmentation and training.
_BASE_: adamw.yaml
MODEL:
  META_ARCHITECTURE: RetinaNet
  BACKBONE:
    NAME: build_retinanet_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res3, res4, res5]
  FPN:
    IN_FEATURES: [res3, res4, res5]
  ANCHOR_GENERATOR:
    # The smallest is scaled from 800 to 512 pixels. The others stay near four times their stride.
    SIZES: [[20, 28, 40], [56, 70, 88], [112, 141, 178], [224, 282, 356], [448, 564, 711]]
  RETINANET:
    SMOOTH_L1_LOSS_BETA: 0.0
    SCORE_THRESH_TEST: 0.01
SOLVER:
  BASE_LR: 0.001
  RESNET_LR_FACTOR: 0.3
