# Table 5: λ = 1.
_BASE_: ../catq_plus_R50.yaml
MODEL:
  CATQ:
    GUIDANCE_WEIGHT: 1.0
OUTPUT_DIR: output/table5_lambda_1
