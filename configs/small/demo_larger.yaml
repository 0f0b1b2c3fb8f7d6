# Goes on training the demo's model on larger images, so that it finds more of the small shapes.
# Run `make demo` first.
_BASE_: ../demo.yaml
MODEL:
  WEIGHTS: output/demo/model_final.pth
INPUT:
  MIN_SIZE_TRAIN: [96]
  MIN_SIZE_TEST: 96
SOLVER:
  MAX_ITER: 1000
  BASE_LR: 0.001
OUTPUT_DIR: output/demo_larger
