# The demo's model with a fourth decoder, on scenes in which a third of the segments are in no relation.
_BASE_: ../demo.yaml
MODEL:
  CATQ:
    GROUNDED: True
DATASETS:
  TRAIN: [demo_sparse_train]
  TEST: [demo_sparse_test]
SOLVER:
  MAX_ITER: 9300
OUTPUT_DIR: output/demo_grounded
