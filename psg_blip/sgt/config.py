"""The config keys of the three stages of outpainting."""

from psg_blip.config import NON_NEGATIVE, Key, Keys, Stage
from psg_blip.config.run_keys import FLIP_KEYS, TEST_SIZE_KEYS
from psg_blip.modeling.base.config import LABEL_KEYS

_EMBEDDING_KEYS: Keys = {
    "MODEL.SGT.DIM": Key(128, "The width of a node's features."),
    **LABEL_KEYS,
}

# For the stages that learn from crops of photos.
_CROP_KEYS: Keys = {
    "INPUT.CROP.LEAST_SHARE": Key(
        0.5, "A crop keeps at least this share of a photo's width and height.", Stage.INFERENCE
    ),
    **FLIP_KEYS,
    **TEST_SIZE_KEYS,
}

EXPANSION_KEYS: Keys = {
    **_EMBEDDING_KEYS,
    "MODEL.SGT.LAYERS": Key(4, "The number of layers in the Scene Graph Transformer."),
    "MODEL.SGT.EDGE_DIM": Key(32, "The width in which edges attend to one another."),
    "MODEL.SGT.EDGE_ATTENTION": Key(True, "Whether edges attend to one another."),
    "MODEL.SGT.CONVERSES": Key(
        True, "Whether each edge also gives a converse edge, the other way."
    ),
    "MODEL.SGT.MOST_NODES": Key(32, "A graph with more nodes than this is processed in parts."),
}

LAYOUT_KEYS: Keys = EXPANSION_KEYS | _CROP_KEYS

IMAGE_KEYS: Keys = {
    **_EMBEDDING_KEYS,
    **_CROP_KEYS,
    "MODEL.SGT.IMAGE.WIDTHS": Key(
        [64, 128, 256, 256], "The generator's channels, from fine to coarse."
    ),
    "MODEL.SGT.IMAGE.LAYOUT_DIM": Key(32, "The channels of the layout that the generator reads."),
    "MODEL.SGT.IMAGE.DISCRIMINATOR_WIDTHS": Key([64, 128, 256], "The discriminator's channels."),
    "MODEL.SGT.IMAGE.L1_WEIGHT": Key(
        10.0, "The weight of the pixels' L1 loss.", Stage.TRAINING, valid=NON_NEGATIVE
    ),
    "MODEL.SGT.IMAGE.ADVERSARIAL_WEIGHT": Key(
        1.0, "The weight of the adversarial loss.", Stage.TRAINING, valid=NON_NEGATIVE
    ),
}
