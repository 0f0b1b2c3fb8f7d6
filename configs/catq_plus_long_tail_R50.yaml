# CATQ+ with logit adjustment: of the recipes in docs/experiments.md, the one that raised mean recall.
_BASE_: catq_plus_R50.yaml
MODEL:
  INFERENCE:
    LOGIT_ADJUSTMENT: 0.5
OUTPUT_DIR: output/catq_plus_long_tail_R50
