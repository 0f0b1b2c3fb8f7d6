# A check that the model can fit real photos: it trains on the first 8 of psg_train, and is scored on the same 8.
_BASE_: ../demo.yaml
MODEL:
  DECODER:
    SLOTS: 24
  LOSS:
    POINTS: 2048
DATASETS:
  TRAIN: [psg_train]
  TEST: [psg_train]
  FIRST_IMAGES: 8
INPUT:
  MIN_SIZE_TRAIN: [128]
  MIN_SIZE_TEST: 128
  RANDOM_FLIP: none
SOLVER:
  IMS_PER_BATCH: 2
  MAX_ITER: 1000
OUTPUT_DIR: output/memorise
