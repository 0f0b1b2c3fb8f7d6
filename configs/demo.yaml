# A small CATQ+ with every module on, trained from scratch on a CPU. Its small BLIP-2 is random and frozen.
_BASE_: catq_plus_R50.yaml
MODEL:
  WEIGHTS: ""
  DIM: 64
  BACKBONE:
    NAME: SmallBackbone
  SMALL_BACKBONE:
    WIDTHS: [32, 64, 64, 64]
  PIXEL_DECODER: {LAYERS: 1, HEADS: 4, POINTS: 2, FFN_DIM: 128, NORM_GROUPS: 8}
  DECODER: {SLOTS: 16, LAYERS: 3, HEADS: 4, FFN_DIM: 128}
  CATQ:
    VISUAL_LAYERS: 1
    GUIDANCE_WEIGHT: 1.0  # a random BLIP-2 has little to teach
  BLIP2:
    WEIGHTS: ""
    TOKENS: 4
    VISION: {hidden_size: 32, intermediate_size: 64, num_hidden_layers: 1, num_attention_heads: 2, image_size: 32, patch_size: 8}
    QFORMER: {hidden_size: 32, intermediate_size: 64, num_hidden_layers: 1, num_attention_heads: 2, vocab_size: 1024}
  LOSS:
    POINTS: 512
    UNCERTAIN_SHARE: 0.0
    OVERSAMPLE: 0.0
    NO_RELATION_WEIGHT: 0.2
    CLASS_WEIGHT: 1.0
    PREDICATE_WEIGHT: 2.0
    BCE_WEIGHT: 10.0
  INFERENCE:
    OVERLAP_THRESHOLD: 0.5
    MISSED_END_THRESHOLD: 0.5
DATASETS:
  TRAIN: [demo_train]
  TEST: [demo_test]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [64]
  MIN_SIZE_TEST: 64
  CROP:
    ENABLED: False
SOLVER:
  IMS_PER_BATCH: 8
  IMS_PER_FORWARD: 8
  MAX_ITER: 3000
  BASE_LR: 0.002
  BACKBONE_MULTIPLIER: 1.0
  BETAS: [0.9, 0.98]
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  AMP:
    ENABLED: False
TEST:
  EVAL_PERIOD: 0
  AMP: False
SEED: 0
OUTPUT_DIR: output/demo
