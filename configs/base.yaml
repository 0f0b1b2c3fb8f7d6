# The paper's data and training recipe, on the ResNet-50 that the official Mask2Former file needs.
VERSION: 2
MODEL:
  # COCO panoptic Mask2Former, under CC BY-NC 4.0.
  WEIGHTS: https://dl.fbaipublicfiles.com/maskformer/mask2former/coco/panoptic/maskformer2_R50_bs16_50ep/model_final_94dc52.pkl
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    FREEZE_AT: 0
  RESNETS:
    STRIDE_IN_1X1: False
    OUT_FEATURES: [res2, res3, res4, res5]
DATASETS:
  TRAIN: [psg_train]
  TEST: [psg_test]
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
  MAX_SIZE_TRAIN: 1333
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1333
  CROP:
    ENABLED: True
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.0001
  EPOCHS: 20.0
  DECAY_EPOCHS: [15.0]
  MAX_ITER: 0
  STEPS: []
  WARMUP_ITERS: 0
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_VALUE: 0.1
  AMP:
    ENABLED: True
TEST:
  EVAL_PERIOD: 10000
