"""The config keys of the parts that several models share."""

from psg_blip.config import NON_NEGATIVE, UP_TO_ONE, Key, Keys, OnResume, Stage, is_set
from psg_blip.modeling.backbone.config import BACKBONE_KEYS

from .part_keys import PREDICATE_LOSS_NAME_KEYS

_SEESAW = is_set("MODEL.LOSS.SEESAW.ENABLED")

IMAGE_MODEL_KEYS = BACKBONE_KEYS

# For a model that reads word vectors of the labels.
LABEL_KEYS: Keys = {
    "MODEL.LABELS.VECTORS": Key(
        "sentence-transformers/all-MiniLM-L6-v2",
        "A sentence encoder (a hub name or a folder), a file in GloVe's format, or `one-hot`.",
        Stage.TRAINING,
        on_resume=OnResume.MOVED_FILE,
    ),
    "MODEL.LABELS.WIDTH": Key(384, "The length of a word vector. Zeros pad a shorter one."),
}

LOGIT_ADJUSTMENT_KEYS: Keys = {
    "MODEL.INFERENCE.LOGIT_ADJUSTMENT": Key(
        0.0,
        "Each predicate's probability is divided by its count in training, to this power. "
        "A larger value favours rare predicates.",
        Stage.INFERENCE,
        valid=UP_TO_ONE,
    ),
}

# For a model that classifies predicates with a softmax.
PREDICATE_LOSS_KEYS: Keys = {
    **PREDICATE_LOSS_NAME_KEYS,
    "MODEL.LOSS.SEESAW.ENABLED": Key(False, "Whether the predicates learn with the Seesaw loss."),
    "MODEL.LOSS.SEESAW.P": Key(
        0.8,
        "The exponent of its mitigation factor.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        needs=[_SEESAW],
    ),
    "MODEL.LOSS.SEESAW.Q": Key(
        2.0,
        "The exponent of its compensation factor.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        needs=[_SEESAW],
    ),
    "MODEL.LOSS.SEESAW.EPS": Key(
        0.01, "The smallest divisor in that factor.", Stage.TRAINING, needs=[_SEESAW]
    ),
    **LOGIT_ADJUSTMENT_KEYS,
}
