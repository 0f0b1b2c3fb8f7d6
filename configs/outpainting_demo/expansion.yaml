_BASE_: ../small/expansion.yaml
DATASETS:
  TRAIN: [demo_train]
  TEST: [demo_test]
SOLVER:
  IMS_PER_BATCH: 32
  MAX_ITER: 400
OUTPUT_DIR: output/outpainting_demo/expansion
