# The demo's CATQ+, trained on crops too: a photo to be widened has shapes that its frame cuts.
_BASE_: ../demo.yaml
INPUT:
  MAX_SIZE_TRAIN: 64
  MAX_SIZE_TEST: 64
  CROP:
    ENABLED: True
    SHORT_SIDES: [128]
    SIDE_RANGE: [80, 160]
OUTPUT_DIR: output/outpainting_demo/predictor
