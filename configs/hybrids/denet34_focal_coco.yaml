# The paper's DeNet-34 skip with RetinaNet's focal loss.
_BASE_: ../denet34_skip_coco.yaml
MODEL:
  DENET:
    HEAD:
      PREDICTOR: FocalPredictor
SOLVER:
  # This loss is a sum over few objects, so its first gradients are far larger than the paper's.
  WARMUP_ITERS: 1000
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_TYPE: norm
    CLIP_VALUE: 10.0
OUTPUT_DIR: output/denet34_focal_coco
