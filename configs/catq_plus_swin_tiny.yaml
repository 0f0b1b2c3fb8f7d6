# CATQ+ on Swin-T. The recipe is that of catq_plus_R50.yaml.
_BASE_: mask2former_swin_tiny.yaml
MODEL:
  META_ARCHITECTURE: CATQ
OUTPUT_DIR: output/catq_plus_swin_tiny
