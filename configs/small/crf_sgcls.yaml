# The multilinear CRF on given masks, which it must also name.
_BASE_: crf_predcls.yaml
MODEL:
  CRF:
    MODE: sgcls
    DROPOUT: 0.5
OUTPUT_DIR: output/crf_sgcls
