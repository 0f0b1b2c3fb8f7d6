# Table 3, "visual&text": CATQ+ itself.
_BASE_: ../catq_plus_R50.yaml
MODEL:
  CATQ:
    GUIDANCE: visual_text
OUTPUT_DIR: output/table3_visual_text
