# The paper's DeNet-34 and its training.
_BASE_: common.yaml
MODEL:
  META_ARCHITECTURE: DeNet
  WEIGHTS: hf://timm/resnet34.tv_in1k
  BACKBONE:
    NAME: build_denet_backbone
  RESNETS:
    DEPTH: 34
    RES2_OUT_CHANNELS: 64
  PROPOSAL_GENERATOR:
    NAME: CornerProposalGenerator
  ROI_HEADS:
    NAME: SparseROIHeads
    SCORE_THRESH_TEST: 0.01
    NMS_THRESH_TEST: 0.5
  DENET:
    DECODER:
      CHANNELS: (256, 128)
      SKIP: none
    CORNERS:
      HEAD: LinearCornerHead
      LOSS: CrossEntropyCornerLoss
      LOSS_WEIGHT: 100.0
    SEARCH:
      MAX_BOXES: 576
      MAX_CORNERS: 1024
      THRESHOLD: 0.01
      PEAKS_ONLY: False
      MIN_CELLS: 2
    HEAD:
      ROI_SAMPLER: GroundTruthRoISampler
      ROIS_PER_IMAGE: 576
      GRID: BoxGrid
      FEATURES: 96
      FC_DIMS: (1536, 1024, 768, 512)
      PREDICTOR: SoftmaxPredictor
      BOX_LOSS_WEIGHT: 1.0
      NMS_CANDIDATES: 1000
INPUT:
  AUGMENT:
    WINDOW: InceptionWindow
    COLOR: 0.4
    CLIP_BOXES: False
SOLVER:
  OPTIMIZER: SGD
  IMS_PER_BATCH: 128
  BASE_LR: 0.1
  RATE_AT_BATCH: (0.1, 128)
  MOMENTUM: 0.9
  NESTEROV: True
  WEIGHT_DECAY: 0.0001
  EPOCHS: 90.0
  LR_SCHEDULER_NAME: WarmupMultiStepLR
  DECAY_AT: (0.33333333, 0.66666666) # epochs 30 and 60
  GAMMA: 0.1
  WARMUP_ITERS: 0
