# The image stage: the SPADE generator and its discriminator.
_BASE_: sgt_expansion.yaml
MODEL:
  META_ARCHITECTURE: SGTImage
INPUT:
  MIN_SIZE_TEST: 256
  MAX_SIZE_TEST: 384
SOLVER:
  IMS_PER_BATCH: 32
  IMS_PER_FORWARD: 8
  BASE_LR: 0.0002
  WEIGHT_DECAY: 0.0
  BETAS: [0.5, 0.99]
  CLIP_GRADIENTS:
    ENABLED: False
  AMP:
    ENABLED: True
TEST:
  BEST_BY: unseen/gain
OUTPUT_DIR: output/sgt/image
