"""The config keys of CATQ and CATQ+. The defaults are the paper's."""

from detectron2.config import CfgNode

from psg_blip.config import (
    NON_NEGATIVE,
    UP_TO_ONE,
    Key,
    Keys,
    OnResume,
    Stage,
    choices,
    differs,
    is_set,
    only_if,
)
from psg_blip.modeling.base.config import PREDICATE_LOSS_KEYS
from psg_blip.modeling.base.part_keys import CATQ_PART_KEYS
from psg_blip.modeling.blip2.config import BLIP2_KEYS
from psg_blip.modeling.mask2former.config import MASK2FORMER_KEYS
from psg_blip.modeling.ml_gcn.config import CLASSIFIER_KEYS

_GUIDED = differs("MODEL.CATQ.GUIDANCE", "none")


def _check_guidance(name: str, cfg: CfgNode) -> str:
    if _GUIDED.holds(cfg) and not cfg.MODEL.BLIP2.QFORMER.use_qformer_text_input:
        return "text guidance needs MODEL.BLIP2.QFORMER.use_qformer_text_input"
    return ""


# What CATQ+ adds to CATQ.
_PLUS_KEYS: Keys = {
    "MODEL.CATQ.VISUAL_LAYERS": Key(
        2, "The number of layers in the Relation Visual Decoder.", valid=NON_NEGATIVE
    ),
    "MODEL.CATQ.PROMPT": Key(
        "relation",
        "What prompts that decoder (the paper's table 4).",
        valid=choices("relation", "mean", "concat"),
    ),
    "MODEL.CATQ.GUIDANCE": Key(
        "visual_text",
        "The kind of text guidance (the paper's table 3).",
        valid=choices("visual_text", "text", "none"),
        check=_check_guidance,
    ),
    "MODEL.CATQ.GUIDANCE_WEIGHT": Key(
        15.0,
        "The weight λ of its loss (the paper's table 5).",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        needs=[_GUIDED],
    ),
    "MODEL.BLIP2.TOKENIZER": Key(
        "",
        "A hub name, or a folder with `tokenizer.json`. If empty, it is that of the WEIGHTS "
        "folder, or else BERT's.",
        Stage.TRAINING,
        needs=[_GUIDED],
        on_resume=OnResume.MOVED_FILE,
    ),
    **BLIP2_KEYS,
}

_GROUNDED_KEYS: Keys = {
    "MODEL.CATQ.PANOPTIC_WEIGHT": Key(
        1.0, "The weight of the fourth decoder's losses.", Stage.TRAINING, valid=NON_NEGATIVE
    ),
    "MODEL.INFERENCE.MISSED_END_THRESHOLD": Key(
        0.8,
        "A subject or an object that fits no segment becomes a node if it scores over this.",
        Stage.INFERENCE,
        valid=UP_TO_ONE,
    ),
    **MASK2FORMER_KEYS,
}

CATQ_KEYS: Keys = {
    "MODEL.CATQ.SOAG": Key(
        True, "Whether a relation query attends only to its subject's and its object's masks."
    ),
    "MODEL.CATQ.FUSION_LAYERS": Key(1, "The number of context fusion blocks.", valid=NON_NEGATIVE),
    "MODEL.CATQ.SHIFT_OBJECT_SLOTS": Key(
        False,
        "When training starts from a Mask2Former, each object starts from another query than its "
        "subject.",
        Stage.TRAINING,
        needs=[is_set("MODEL.WEIGHTS")],
    ),
    **CATQ_PART_KEYS,
    "MODEL.LOSS.PREDICATE_WEIGHT": Key(
        4.0,
        "The weight of the predicates, in the loss and in the matching cost.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
    ),
    "MODEL.LOSS.NO_RELATION_WEIGHT": Key(
        0.02, 'The weight of the predicate "no relation".', Stage.TRAINING, valid=NON_NEGATIVE
    ),
    "MODEL.INFERENCE.RELATION_THRESHOLD": Key(
        0.5,
        "A query gives nodes if its probability of some relation is over this.",
        Stage.INFERENCE,
        valid=UP_TO_ONE,
    ),
    "MODEL.INFERENCE.PREDICATES_PER_SLOT": Key(
        1, "This many of each query's best predicates join the unmerged edges.", Stage.INFERENCE
    ),
    "MODEL.BLIP2.ENABLED": Key(True, "Whether the model has BLIP-2, which makes it CATQ+."),
    **only_if(is_set("MODEL.BLIP2.ENABLED"), _PLUS_KEYS),
    "MODEL.CATQ.GROUNDED": Key(
        False,
        "Whether a fourth decoder finds all segments. Subjects and objects are assigned to them.",
    ),
    **only_if(is_set("MODEL.CATQ.GROUNDED"), _GROUNDED_KEYS),
    **PREDICATE_LOSS_KEYS,
    **CLASSIFIER_KEYS,
}
