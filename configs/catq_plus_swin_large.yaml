# CATQ+ on Swin-L. The recipe is that of catq_plus_R50.yaml.
_BASE_: mask2former_swin_large.yaml
MODEL:
  META_ARCHITECTURE: CATQ
OUTPUT_DIR: output/catq_plus_swin_large
