# Table 4, "Object pair (2)": the prompt is the subject and object contexts, joined.
_BASE_: ../catq_plus_R50.yaml
MODEL:
  CATQ:
    PROMPT: concat
OUTPUT_DIR: output/table4_pair_concat
