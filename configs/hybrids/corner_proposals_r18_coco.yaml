# Corner proposals alone. Evaluation writes inference/DATASET/box_proposals.pkl, for Fast R-CNN.
_BASE_: ../denet18_plus_coco.yaml
MODEL:
  META_ARCHITECTURE: ProposalNetwork
DATASETS:
  TEST: ("coco_2017_train", "coco_2017_val")
TEST:
  COVERAGE_ROIS: 256
OUTPUT_DIR: output/corner_proposals_r18_coco
