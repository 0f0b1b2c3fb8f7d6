# The layout stage, over a frozen ResNet-50 from timm.
_BASE_: sgt_expansion.yaml
MODEL:
  META_ARCHITECTURE: SGTLayout
  TIMM:
    NAME: resnet50.a1_in1k
  BACKBONE:
    FREEZE_AT: 5
INPUT:
  MIN_SIZE_TEST: 256
  MAX_SIZE_TEST: 256
SOLVER:
  EPOCHS: 30.0
TEST:
  BEST_BY: new_and_cut_boxes/mIoU
OUTPUT_DIR: output/sgt/layout
