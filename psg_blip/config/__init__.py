"""The config keys that psg-blip adds to detectron2's."""

from .defaults import BLIP2_URL, MASK2FORMER_URL, add_psg_config, set_vocabulary
from .models import check_model_names, is_foreign_model, model_class, model_kinds
from .paths import CONFIGS, SHIPPED_WEIGHTS

__all__ = [
    "BLIP2_URL",
    "CONFIGS",
    "MASK2FORMER_URL",
    "SHIPPED_WEIGHTS",
    "add_psg_config",
    "check_model_names",
    "is_foreign_model",
    "model_class",
    "model_kinds",
    "set_vocabulary",
]
