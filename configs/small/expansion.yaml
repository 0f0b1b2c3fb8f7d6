# The Scene Graph Transformer's expansion stage, for some thousands of graphs and a CPU.
_BASE_: ../sgt_expansion.yaml
MODEL:
  SGT: {DIM: 64, LAYERS: 2, EDGE_DIM: 16}
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  MAX_ITER: 4000
  BASE_LR: 0.003
SEED: 0
OUTPUT_DIR: output/sgt_small/expansion
