# The image stage, small enough for a CPU.
_BASE_: ../sgt_image.yaml
MODEL:
  SGT:
    DIM: 64
    IMAGE:
      WIDTHS: [24, 32, 48]
      LAYOUT_DIM: 16
      DISCRIMINATOR_WIDTHS: [8, 16, 32]
      ADVERSARIAL_WEIGHT: 0.1
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TEST: 128
  MAX_SIZE_TEST: 192
SOLVER:
  IMS_PER_BATCH: 8
  MAX_ITER: 1500
  BASE_LR: 0.002
  WARMUP_ITERS: 30
SEED: 0
OUTPUT_DIR: output/sgt_small/image
