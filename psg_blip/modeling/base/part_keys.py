"""The config keys that name a part which users can replace. docs/extending.md shows how."""

from detectron2.config import CfgNode

from psg_blip.config import Key, Keys, is_empty, is_set
from psg_blip.config.models import keys_of_model
from psg_blip.config.nodes import value_of

from . import registries

CATQ_PART_KEYS: Keys = {
    "MODEL.RELATION_HEAD.NAME": Key(
        "MLPRelationHead",
        "The class of the relation head.",
        registry=registries.RELATION_HEAD_REGISTRY,
    ),
    "MODEL.CONTEXT_FUSION.NAME": Key(
        "ContextFusion",
        "The class of the Context Fusion Block.",
        registry=registries.CONTEXT_FUSION_REGISTRY,
    ),
    "MODEL.SOAG.NAME": Key(
        "SOAG",
        "The class that makes the relation queries' attention mask.",
        registry=registries.SOAG_REGISTRY,
        needs=[is_set("MODEL.CATQ.SOAG")],
    ),
}

MATCHER_NAME_KEYS: Keys = {
    "MODEL.MATCHER.NAME": Key(
        "HungarianMatcher",
        "The class that matches queries to targets.",
        registry=registries.MATCHER_REGISTRY,
    ),
}

PREDICATE_LOSS_NAME_KEYS: Keys = {
    "MODEL.PREDICATE_LOSS.NAME": Key(
        "CrossEntropyLoss",
        "The class of the predicates' loss.",
        registry=registries.PREDICATE_LOSS_REGISTRY,
        needs=[is_empty("MODEL.LOSS.SEESAW.ENABLED")],
    ),
}

# The prefixes of each part's tensors.
PART_TENSORS = {
    "MODEL.RELATION_HEAD.NAME": ("predicate_head.",),
    "MODEL.CONTEXT_FUSION.NAME": ("fusion.",),
    "MODEL.SOAG.NAME": ("decoder.soag.",),
    "MODEL.MATCHER.NAME": ("criterion.matcher.", "panoptic.criterion.matcher."),
    "MODEL.PREDICATE_LOSS.NAME": ("criterion.predicate_loss.", "crf.loss."),
}


def user_predicate_parts(cfg: CfgNode) -> tuple[str, ...]:
    """The tensor prefixes of the user's own parts that are built for a number of predicates."""
    keys = keys_of_model(cfg)
    prefixes: tuple[str, ...] = ()
    for name in ("MODEL.RELATION_HEAD.NAME", "MODEL.PREDICATE_LOSS.NAME"):
        if name in keys and value_of(cfg, name) != keys[name].default:
            prefixes += PART_TENSORS[name]
    return prefixes
