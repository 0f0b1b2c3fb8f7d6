"""The config: which keys there are, and how files and overrides set them.

keys, ranges  how a key is declared; start here
run_keys      the keys of the data, the solver and scoring; a model's keys are in its folder
declarations  looks a key up among those of all models
defaults      `add_psg_config`, and `register_config` for a user's own keys
models        the model class that a config names
config_files  reads a YAML file and its bases
layers        applies the files and the overrides, in their order
suggestions   finds the key that a mistyped one is nearest to
nodes         reads and writes a config by dotted names
"""

from .defaults import add_psg_config, register_config, set_vocabulary
from .keys import (
    DETECTRON2,
    Condition,
    Key,
    Keys,
    OnResume,
    Stage,
    differs,
    divides,
    either,
    equals,
    is_empty,
    is_set,
    only_if,
)
from .models import check_model_names, is_foreign_model, model_class
from .paths import BLIP2_URL, CONFIGS, MASK2FORMER_URL, SHIPPED_WEIGHTS
from .ranges import ANY_VALUE, NON_NEGATIVE, POSITIVE, UNDER_ONE, UP_TO_ONE, Range, choices

__all__ = [
    "ANY_VALUE",
    "BLIP2_URL",
    "CONFIGS",
    "DETECTRON2",
    "MASK2FORMER_URL",
    "NON_NEGATIVE",
    "POSITIVE",
    "SHIPPED_WEIGHTS",
    "UNDER_ONE",
    "UP_TO_ONE",
    "Condition",
    "Key",
    "Keys",
    "OnResume",
    "Range",
    "Stage",
    "add_psg_config",
    "check_model_names",
    "choices",
    "differs",
    "divides",
    "either",
    "equals",
    "is_empty",
    "is_foreign_model",
    "is_set",
    "model_class",
    "only_if",
    "register_config",
    "set_vocabulary",
]
