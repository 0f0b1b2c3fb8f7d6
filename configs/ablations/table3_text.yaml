# Table 3, "text": guidance from the sentences, without the image.
_BASE_: ../catq_plus_R50.yaml
MODEL:
  CATQ:
    GUIDANCE: text
OUTPUT_DIR: output/table3_text
