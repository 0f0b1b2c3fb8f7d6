# Table 2: the Seesaw loss on predicates.
_BASE_: ../catq_plus_R50.yaml
MODEL:
  LOSS:
    SEESAW:
      ENABLED: True
OUTPUT_DIR: output/table2_seesaw
