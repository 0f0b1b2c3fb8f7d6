# ML-GCN on a dataset's object tags, with the backbone and recipe of the small CRF.
_BASE_: crf_predcls.yaml
MODEL:
  META_ARCHITECTURE: MLGCN
  GCN:
    ENABLED: True
    NEIGHBOUR_SHARE: 0.05
SOLVER:
  BASE_LR: 0.0002
TEST:
  BEST_BY: tags/mAP
OUTPUT_DIR: output/ml_gcn
