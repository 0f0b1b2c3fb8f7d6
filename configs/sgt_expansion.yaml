# The Scene Graph Transformer's expansion stage, at a size for OpenPSG. It reads no photo, and downloads nothing.
_BASE_: base.yaml
MODEL:
  META_ARCHITECTURE: SGTExpansion
  WEIGHTS: ""
  LABELS:
    VECTORS: one-hot
SOLVER:
  IMS_PER_BATCH: 64
  IMS_PER_FORWARD: 64
  EPOCHS: 60.0
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.2
  BETAS: [0.9, 0.98]
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  AMP:
    ENABLED: False
TEST:
  BEST_BY: relation/Hit@1
  AMP: False
OUTPUT_DIR: output/sgt/expansion
