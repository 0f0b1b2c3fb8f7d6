# The multilinear CRF on given masks and classes, over a frozen ResNet-18. It suits some hundreds of photos and a CPU.
_BASE_: ../base.yaml
MODEL:
  META_ARCHITECTURE: CRF
  WEIGHTS: ""
  TIMM:
    NAME: resnet18.a1_in1k
  BACKBONE:
    FREEZE_AT: 5
  CRF:
    DROPOUT: 0.7
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [224]
  MIN_SIZE_TEST: 224
  CROP:
    ENABLED: False
SOLVER:
  IMS_PER_BATCH: 8
  IMS_PER_FORWARD: 8
  MAX_ITER: 750
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 30
TEST:
  EVAL_PERIOD: 0
SEED: 0
OUTPUT_DIR: output/crf_predcls
