# Faster R-CNN with corner proposals in place of the RPN.
_BASE_: ../baselines/faster_rcnn_r18_coco.yaml
MODEL:
  PROPOSAL_GENERATOR:
    NAME: CornerProposalGenerator
OUTPUT_DIR: output/corner_rcnn_r18_coco
