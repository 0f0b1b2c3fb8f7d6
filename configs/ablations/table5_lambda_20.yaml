# Table 5: λ = 20.
_BASE_: ../catq_plus_R50.yaml
MODEL:
  CATQ:
    GUIDANCE_WEIGHT: 20.0
OUTPUT_DIR: output/table5_lambda_20
