# Panoptic segmentation alone, on Swin-S.
_BASE_: mask2former_R50.yaml
MODEL:
  # COCO panoptic Mask2Former, under CC BY-NC 4.0.
  WEIGHTS: https://dl.fbaipublicfiles.com/maskformer/mask2former/coco/panoptic/maskformer2_swin_small_bs16_50ep/model_final_a407fd.pkl
  BACKBONE:
    NAME: SwinBackbone
  SWIN:
    EMBED_DIM: 96
    DEPTHS: [2, 2, 18, 2]
    NUM_HEADS: [3, 6, 12, 24]
    WINDOW_SIZE: 7
OUTPUT_DIR: output/mask2former_swin_small
