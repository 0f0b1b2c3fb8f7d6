# CATQ: CATQ+ without BLIP-2.
_BASE_: catq_plus_R50.yaml
MODEL:
  BLIP2:
    ENABLED: False
OUTPUT_DIR: output/catq_R50
