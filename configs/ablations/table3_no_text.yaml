# Table 3, "w/o text": no guidance.
_BASE_: ../catq_plus_R50.yaml
MODEL:
  CATQ:
    GUIDANCE: none
OUTPUT_DIR: output/table3_no_text
