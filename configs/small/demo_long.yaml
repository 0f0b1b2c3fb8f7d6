# The demo's model, trained for longer.
_BASE_: ../demo.yaml
SOLVER:
  MAX_ITER: 8000
OUTPUT_DIR: output/demo_long
