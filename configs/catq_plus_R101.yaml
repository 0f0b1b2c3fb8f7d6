# CATQ+ on ResNet-101. The recipe is that of catq_plus_R50.yaml.
_BASE_: mask2former_R101.yaml
MODEL:
  META_ARCHITECTURE: CATQ
OUTPUT_DIR: output/catq_plus_R101
