# Panoptic segmentation alone, on ResNet-101.
_BASE_: mask2former_R50.yaml
MODEL:
  # COCO panoptic Mask2Former, under CC BY-NC 4.0.
  WEIGHTS: https://dl.fbaipublicfiles.com/maskformer/mask2former/coco/panoptic/maskformer2_R101_bs16_50ep/model_final_b807bd.pkl
  RESNETS:
    DEPTH: 101
OUTPUT_DIR: output/mask2former_R101
