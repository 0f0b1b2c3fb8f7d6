_BASE_: ../small/layout.yaml
DATASETS:
  TRAIN: [demo_train]
  TEST: [demo_test]
OUTPUT_DIR: output/outpainting_demo/layout
