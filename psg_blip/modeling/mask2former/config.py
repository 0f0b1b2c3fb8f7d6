"""The config keys of Mask2Former, and of the models that are built on it."""

from psg_blip.config import (
    NON_NEGATIVE,
    UP_TO_ONE,
    Key,
    Keys,
    OnResume,
    Range,
    Stage,
    choices,
    divides,
)
from psg_blip.config.run_keys import PHOTO_KEYS
from psg_blip.modeling.base.part_keys import MATCHER_NAME_KEYS

_DIVIDES_DIM = divides("MODEL.DIM")

MASK_LOSS_KEYS: Keys = {
    "MODEL.LOSS.CLASS_WEIGHT": Key(
        2.0,
        "The weight of the classes' cross-entropy, in the loss and in the matching cost.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
    ),
    "MODEL.LOSS.BCE_WEIGHT": Key(
        5.0,
        "The weight of the masks' binary cross-entropy, in both.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
    ),
    "MODEL.LOSS.DICE_WEIGHT": Key(
        5.0, "The weight of the masks' dice loss, in both.", Stage.TRAINING, valid=NON_NEGATIVE
    ),
    "MODEL.LOSS.POINTS": Key(
        12544, "The number of points at which a mask's loss is computed.", Stage.TRAINING
    ),
    "MODEL.LOSS.UNCERTAIN_SHARE": Key(
        0.75,
        "The share of those points that are chosen where the mask is least certain.",
        Stage.TRAINING,
        valid=UP_TO_ONE,
    ),
    "MODEL.LOSS.OVERSAMPLE": Key(
        3.0,
        "They are chosen among OVERSAMPLE × POINTS random points.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
    ),
}

MASK_MODEL_KEYS: Keys = {
    **PHOTO_KEYS,
    "MODEL.DIM": Key(
        256,
        "The channels of the pixel decoder and of the queries.",
        valid=Range("a multiple of 4, and over 0", lambda dim: dim > 0 and dim % 4 == 0),
    ),
    "MODEL.PIXEL_DECODER.LAYERS": Key(
        6, "The number of deformable attention layers.", valid=NON_NEGATIVE
    ),
    "MODEL.PIXEL_DECODER.HEADS": Key(8, "Their attention heads.", check=_DIVIDES_DIM),
    "MODEL.PIXEL_DECODER.POINTS": Key(4, "The points that a head samples on each level."),
    "MODEL.PIXEL_DECODER.FFN_DIM": Key(1024, "The width of their feed-forward networks."),
    "MODEL.PIXEL_DECODER.NORM_GROUPS": Key(
        32, "The groups of the pixel decoder's GroupNorm.", check=_DIVIDES_DIM
    ),
    "MODEL.PIXEL_DECODER.SAMPLING": Key(
        "auto",
        "How deformable attention samples its values. `auto` takes the faster form for the device.",
        Stage.RUN,
        valid=choices("auto", "gather", "grid_sample"),
        on_resume=OnResume.FREE,
    ),
    "MODEL.DECODER.SLOTS": Key(100, "The number of queries in each transformer decoder."),
    "MODEL.DECODER.LAYERS": Key(9, "The number of layers in each transformer decoder."),
    "MODEL.DECODER.HEADS": Key(8, "Their attention heads.", check=_DIVIDES_DIM),
    "MODEL.DECODER.FFN_DIM": Key(2048, "The width of their feed-forward networks."),
    **MATCHER_NAME_KEYS,
    **MASK_LOSS_KEYS,
    "MODEL.INFERENCE.OVERLAP_THRESHOLD": Key(
        0.8,
        "A segment is dropped if less than this share of its mask is left when the masks are made "
        "disjoint.",
        Stage.INFERENCE,
        valid=UP_TO_ONE,
    ),
}

NO_OBJECT_KEYS: Keys = {
    "MODEL.LOSS.NO_OBJECT_WEIGHT": Key(
        0.1, 'The weight of the class "no object".', Stage.TRAINING, valid=NON_NEGATIVE
    ),
}

# For a decoder that finds all the segments of a photo.
MASK2FORMER_KEYS: Keys = {
    **NO_OBJECT_KEYS,
    "MODEL.INFERENCE.OBJECT_THRESHOLD": Key(
        0.8,
        "A query gives a segment if its class scores over this.",
        Stage.INFERENCE,
        valid=UP_TO_ONE,
    ),
}
