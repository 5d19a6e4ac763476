# An FC head of low rank. Given a trained denet18_plus as MODEL.WEIGHTS, it starts from its SVD.
_BASE_: ../denet18_plus_coco.yaml
MODEL:
  DENET:
    HEAD:
      SVD_RANK: 128
OUTPUT_DIR: output/denet18_svd_coco
