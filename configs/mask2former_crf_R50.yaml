# The official Mask2Former, frozen, with the multilinear CRF on all pairs of its segments.
_BASE_: base.yaml
MODEL:
  META_ARCHITECTURE: Mask2FormerCRF
  CRF:
    FREEZE_SEGMENTER: True
    DROPOUT: 0.1
SOLVER:
  BASE_LR: 0.001
  EPOCHS: 8.0
  DECAY_EPOCHS: [6.0]
OUTPUT_DIR: output/mask2former_crf_R50
