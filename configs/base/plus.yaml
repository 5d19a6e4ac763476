# DeNet+. Its parts are the defaults of MODEL.DENET.
_BASE_: adamw.yaml
MODEL:
  META_ARCHITECTURE: DeNet
  BACKBONE:
    NAME: build_denet_backbone
  PROPOSAL_GENERATOR:
    NAME: CornerProposalGenerator
  ROI_HEADS:
    NAME: SparseROIHeads
    SCORE_THRESH_TEST: 0.0
    NMS_THRESH_TEST: 0.55
TEST:
  PAD_TO_SQUARE: False
