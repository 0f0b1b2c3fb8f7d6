"""Where the shipped configs and weights are, and the pretrained files that they name."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the configs inside the package, and a checkout holds them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
SHIPPED_WEIGHTS = _PACKAGE / "weights"  # of the ready-made model

MASK2FORMER_URL = (
    "https://dl.fbaipublicfiles.com/maskformer/mask2former/coco/panoptic/"
    "maskformer2_R50_bs16_50ep/model_final_94dc52.pkl"
)
BLIP2_URL = (
    "https://storage.googleapis.com/sfr-vision-language-research/LAVIS/models/BLIP2/"
    "blip2_pretrained_vitL.pth"
)
