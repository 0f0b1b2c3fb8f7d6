# CATQ+ with logit adjustment, which raised the CRF's mean recall in docs/experiments.md.
_BASE_: catq_plus_R50.yaml
MODEL:
  INFERENCE:
    LOGIT_ADJUSTMENT: 0.5
OUTPUT_DIR: output/catq_plus_long_tail_R50
