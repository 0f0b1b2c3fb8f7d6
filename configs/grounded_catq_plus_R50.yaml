# CATQ+ with a fourth, panoptic decoder, whose segments are the graph's nodes.
_BASE_: catq_plus_R50.yaml
MODEL:
  CATQ:
    GROUNDED: True
OUTPUT_DIR: output/grounded_catq_plus_R50
