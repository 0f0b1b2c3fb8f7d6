"""The config keys of ML-GCN, and of its classifier in the other models."""

from psg_blip.config import UNDER_ONE, UP_TO_ONE, Key, Keys, Stage, is_set, only_if
from psg_blip.config.run_keys import PHOTO_KEYS
from psg_blip.modeling.base.config import LABEL_KEYS

_GCN_KEYS: Keys = {
    "MODEL.GCN.HIDDEN": Key(1024, "The width of the GCN's hidden layer."),
    "MODEL.GCN.LINKS": Key(
        "cooccurrence",
        "`cooccurrence` links labels that are in the same images. `ends` links predicates that "
        "have the same classes as subject and object.",
        Stage.TRAINING,
    ),
    "MODEL.GCN.THRESHOLD": Key(
        0.4, "A weaker link is dropped: the paper's τ.", Stage.TRAINING, valid=UP_TO_ONE
    ),
    "MODEL.GCN.NEIGHBOUR_SHARE": Key(
        0.2,
        "The weight of a label's neighbours against its own: the paper's p.",
        Stage.TRAINING,
        valid=UNDER_ONE,
    ),
}

# For a model whose last layer comes from `label_classifier`.
CLASSIFIER_KEYS: Keys = {
    "MODEL.GCN.ENABLED": Key(
        False,
        "Whether a GCN over the labels' word vectors makes the classifier's weights. Otherwise the "
        "classifier is a linear layer.",
    ),
    **only_if(is_set("MODEL.GCN.ENABLED"), _GCN_KEYS | LABEL_KEYS),
}

ML_GCN_KEYS: Keys = {
    **PHOTO_KEYS,
    **CLASSIFIER_KEYS,
    "MODEL.GCN.TAGS": Key("objects", "What the model recognises: `objects` or `predicates`."),
}
