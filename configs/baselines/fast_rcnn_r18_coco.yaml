# Detectron2's Fast R-CNN, on the proposals that hybrids/corner_proposals_r18_coco.yaml writes.
_BASE_: faster_rcnn_r18_coco.yaml
MODEL:
  LOAD_PROPOSALS: True
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals
DATASETS:
  PROPOSAL_FILES_TRAIN: ("output/corner_proposals_r18_coco/inference/coco_2017_train/box_proposals.pkl",)
  PROPOSAL_FILES_TEST: ("output/corner_proposals_r18_coco/inference/coco_2017_val/box_proposals.pkl",)
  PRECOMPUTED_PROPOSAL_TOPK_TRAIN: 256
  PRECOMPUTED_PROPOSAL_TOPK_TEST: 256
OUTPUT_DIR: output/fast_rcnn_r18_coco
