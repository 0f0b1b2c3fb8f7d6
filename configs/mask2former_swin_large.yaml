# Panoptic segmentation alone, on Swin-L.
_BASE_: mask2former_R50.yaml
MODEL:
  # COCO panoptic Mask2Former, under CC BY-NC 4.0.
  WEIGHTS: https://dl.fbaipublicfiles.com/maskformer/mask2former/coco/panoptic/maskformer2_swin_large_IN21k_384_bs16_100ep/model_final_f07440.pkl
  BACKBONE:
    NAME: SwinBackbone
  SWIN:
    EMBED_DIM: 192
    DEPTHS: [2, 2, 18, 2]
    NUM_HEADS: [6, 12, 24, 48]
    WINDOW_SIZE: 12
  DECODER:
    SLOTS: 200
OUTPUT_DIR: output/mask2former_swin_large
