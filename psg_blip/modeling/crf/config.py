"""The config keys of the CRF, on given masks and on Mask2Former's."""

from detectron2.config import CfgNode

from psg_blip.config import (
    NON_NEGATIVE,
    UNDER_ONE,
    Condition,
    Key,
    Keys,
    Stage,
    differs,
    only_if,
)
from psg_blip.config.run_keys import PHOTO_KEYS
from psg_blip.modeling.backbone.config import BACKBONE_TRAINING_KEYS
from psg_blip.modeling.base.config import LABEL_KEYS, PREDICATE_LOSS_KEYS
from psg_blip.modeling.mask2former.config import MASK_LOSS_KEYS, NO_OBJECT_KEYS
from psg_blip.modeling.ml_gcn.config import CLASSIFIER_KEYS

_UNFROZEN = Condition(
    "a segmenter that is not frozen", lambda cfg: not cfg.MODEL.CRF.FREEZE_SEGMENTER
)


def _check_frozen(name: str, cfg: CfgNode) -> str:
    if cfg.MODEL.CRF.FREEZE_SEGMENTER and not cfg.MODEL.WEIGHTS:
        return f"{name} needs a trained Mask2Former as MODEL.WEIGHTS"
    return ""


_HEAD_KEYS: Keys = {
    "MODEL.CRF.RANK": Key(128, "The rank of the multilinear energy."),
    "MODEL.CRF.HIDDEN": Key(256, "The width of the CRF's hidden layers."),
    "MODEL.CRF.NO_RELATION_WEIGHT": Key(
        0.2, 'The weight of the predicate "no relation".', Stage.TRAINING, valid=NON_NEGATIVE
    ),
    "MODEL.CRF.DROPOUT": Key(
        0.5, "The share of pooled features that training drops.", Stage.TRAINING, valid=UNDER_ONE
    ),
    "MODEL.CRF.BOX_NOISE": Key(
        0.005,
        "The noise that training adds to the boxes, as a share of the image's side.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
    ),
    "MODEL.CRF.MOST_EDGES": Key(100, "The largest number of edges in a graph.", Stage.INFERENCE),
    **PREDICATE_LOSS_KEYS,
    **CLASSIFIER_KEYS,
    **LABEL_KEYS,  # the CRF reads word vectors with or without the GCN
}

# For a CRF that must find the classes too.
_MEAN_FIELD_KEYS: Keys = {
    "MODEL.CRF.ROUNDS": Key(2, "The number of mean-field rounds.", valid=NON_NEGATIVE),
}

CRF_KEYS: Keys = {
    **PHOTO_KEYS,
    "MODEL.CRF.MODE": Key(
        "predcls", "`predcls` gives the model masks with their classes, and `sgcls` masks alone."
    ),
    **_HEAD_KEYS,
    **only_if(differs("MODEL.CRF.MODE", "predcls"), _MEAN_FIELD_KEYS),
}

MASK2FORMER_CRF_KEYS: Keys = {
    "MODEL.CRF.FREEZE_SEGMENTER": Key(
        False,
        "Whether the segmenter stays as MODEL.WEIGHTS gives it.",
        Stage.TRAINING,
        check=_check_frozen,
    ),
    **_HEAD_KEYS,
    **_MEAN_FIELD_KEYS,
    **only_if(_UNFROZEN, BACKBONE_TRAINING_KEYS | MASK_LOSS_KEYS | NO_OBJECT_KEYS),
}
