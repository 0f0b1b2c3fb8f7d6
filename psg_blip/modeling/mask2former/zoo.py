"""The official Mask2Former files for COCO panoptic segmentation. Their licence is CC BY-NC 4.0."""

_ROOT = "https://dl.fbaipublicfiles.com/maskformer/mask2former/coco/panoptic/maskformer2_"

# Each name has two configs: mask2former_<name>.yaml and catq_plus_<name>.yaml.
OFFICIAL_URLS = {
    "R50": _ROOT + "R50_bs16_50ep/model_final_94dc52.pkl",
    "R101": _ROOT + "R101_bs16_50ep/model_final_b807bd.pkl",
    "swin_tiny": _ROOT + "swin_tiny_bs16_50ep/model_final_9fd0ae.pkl",
    "swin_small": _ROOT + "swin_small_bs16_50ep/model_final_a407fd.pkl",
    "swin_base": _ROOT + "swin_base_IN21k_384_bs16_50ep/model_final_54b88a.pkl",
    "swin_large": _ROOT + "swin_large_IN21k_384_bs16_100ep/model_final_f07440.pkl",
}
