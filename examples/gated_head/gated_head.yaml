# The demo's small CATQ+ with the new head. For OpenPSG, build on psg_blip://catq_plus_R50.yaml.
_BASE_: psg_blip://demo.yaml
MODEL:
  RELATION_HEAD:
    NAME: GatedRelationHead
  GATED_HEAD:
    HIDDEN: 128
OUTPUT_DIR: output/gated_head
