# Panoptic segmentation alone.
_BASE_: base.yaml
MODEL:
  META_ARCHITECTURE: Mask2Former
OUTPUT_DIR: output/mask2former_R50
