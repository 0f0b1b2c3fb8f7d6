# Panoptic segmentation alone, on Swin-T.
_BASE_: mask2former_R50.yaml
MODEL:
  # COCO panoptic Mask2Former, under CC BY-NC 4.0.
  WEIGHTS: https://dl.fbaipublicfiles.com/maskformer/mask2former/coco/panoptic/maskformer2_swin_tiny_bs16_50ep/model_final_9fd0ae.pkl
  BACKBONE:
    NAME: SwinBackbone
  SWIN:
    EMBED_DIM: 96
    DEPTHS: [2, 2, 6, 2]
    NUM_HEADS: [3, 6, 12, 24]
    WINDOW_SIZE: 7
OUTPUT_DIR: output/mask2former_swin_tiny
