# CATQ+, the paper's model. It is also the rows "visual&text" of table 3, "Relation" of table 4 and λ = 15 of table 5.
_BASE_: base.yaml
MODEL:
  META_ARCHITECTURE: CATQ
OUTPUT_DIR: output/catq_plus_R50
