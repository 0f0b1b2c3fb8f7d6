# ML-GCN on a dataset's object tags, with its ResNet-50 trained along.
_BASE_: base.yaml
MODEL:
  META_ARCHITECTURE: MLGCN
  WEIGHTS: ""
  TIMM:
    NAME: resnet50.a1_in1k
  GCN:
    ENABLED: True
INPUT:
  MIN_SIZE_TRAIN: [384, 416, 448]
  MIN_SIZE_TEST: 448
TEST:
  BEST_BY: tags/mAP
OUTPUT_DIR: output/ml_gcn_R50
