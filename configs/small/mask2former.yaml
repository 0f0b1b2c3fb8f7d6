# The demo's model as a plain segmenter. A CATQ+ can start from it, as the paper's does from the official file.
_BASE_: ../demo.yaml
MODEL:
  META_ARCHITECTURE: Mask2Former
SOLVER:
  MAX_ITER: 1500
OUTPUT_DIR: output/demo_mask2former
