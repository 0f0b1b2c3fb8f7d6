# Table 4, "Relation": CATQ+ itself.
_BASE_: ../catq_plus_R50.yaml
MODEL:
  CATQ:
    PROMPT: relation
OUTPUT_DIR: output/table4_relation
