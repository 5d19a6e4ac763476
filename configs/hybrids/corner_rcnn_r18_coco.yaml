# Faster R-CNN with corner proposals in place of the RPN.
_BASE_: ../baselines/faster_rcnn_r18_coco.yaml
MODEL:
  PROPOSAL_GENERATOR:
    NAME: CornerProposalGenerator
  # At the default stride of 8, small objects get no proposal, and the RPN wins.
  DENET:
    STRIDE: 4
    SEARCH:
      MAX_CORNERS: 128
OUTPUT_DIR: output/corner_rcnn_r18_coco
