# Panoptic segmentation alone, on Swin-B.
_BASE_: mask2former_R50.yaml
MODEL:
  # COCO panoptic Mask2Former, under CC BY-NC 4.0.
  WEIGHTS: https://dl.fbaipublicfiles.com/maskformer/mask2former/coco/panoptic/maskformer2_swin_base_IN21k_384_bs16_50ep/model_final_54b88a.pkl
  BACKBONE:
    NAME: SwinBackbone
  SWIN:
    EMBED_DIM: 128
    DEPTHS: [2, 2, 18, 2]
    NUM_HEADS: [4, 8, 16, 32]
    WINDOW_SIZE: 12
OUTPUT_DIR: output/mask2former_swin_base
