# The layout stage, for some hundreds of photos and a CPU.
_BASE_: ../sgt_layout.yaml
MODEL:
  TIMM:
    NAME: ""
  BACKBONE:
    NAME: SmallBackbone
  SMALL_BACKBONE:
    WIDTHS: [16, 16, 32, 32]
  SGT: {DIM: 64, LAYERS: 2, EDGE_DIM: 16}
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TEST: 64
  MAX_SIZE_TEST: 64
SOLVER:
  IMS_PER_BATCH: 16
  MAX_ITER: 1500
  BASE_LR: 0.002
  BACKBONE_MULTIPLIER: 1.0
SEED: 0
OUTPUT_DIR: output/sgt_small/layout
