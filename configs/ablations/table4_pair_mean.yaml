# Table 4, "Object pair (1)": the prompt is the mean of the subject and object contexts.
_BASE_: ../catq_plus_R50.yaml
MODEL:
  CATQ:
    PROMPT: mean
OUTPUT_DIR: output/table4_pair_mean
