# The demo's segmenter, with the multilinear CRF on its segments. They are trained together.
_BASE_: ../demo.yaml
MODEL:
  META_ARCHITECTURE: Mask2FormerCRF
  CRF: {RANK: 64, HIDDEN: 128, DROPOUT: 0.0, BOX_NOISE: 0.01}
  INFERENCE:
    OBJECT_THRESHOLD: 0.25
OUTPUT_DIR: output/demo_mask2former_crf
