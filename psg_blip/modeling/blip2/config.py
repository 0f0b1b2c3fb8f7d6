"""The config keys of the frozen BLIP-2."""

from psg_blip.config import (
    BLIP2_URL,
    Condition,
    Key,
    Keys,
    OnResume,
    choices,
    differs,
    divides,
    either,
    is_empty,
    only_if,
)

from .weights import is_lavis

_LAVIS = Condition(
    "LAVIS's file as MODEL.BLIP2.WEIGHTS", lambda cfg: is_lavis(cfg.MODEL.BLIP2.WEIGHTS)
)

# The names are transformers'. A Hugging Face checkpoint brings its own values.
_SHAPE_KEYS: Keys = {
    "MODEL.BLIP2.TOKENS": Key(32, "The number of the Q-Former's query tokens."),
    "MODEL.BLIP2.VISION.model_type": Key(
        "clip_vision_model",
        "The kind of image encoder.",
        valid=choices("clip_vision_model", "blip_2_vision_model"),
    ),
    "MODEL.BLIP2.VISION.hidden_size": Key(1024, "The image encoder's width."),
    "MODEL.BLIP2.VISION.intermediate_size": Key(4096, "The width of its feed-forward networks."),
    "MODEL.BLIP2.VISION.num_hidden_layers": Key(23, "The number of its layers."),
    "MODEL.BLIP2.VISION.num_attention_heads": Key(
        16, "Its attention heads.", check=divides("MODEL.BLIP2.VISION.hidden_size")
    ),
    "MODEL.BLIP2.VISION.image_size": Key(224, "The side of its input, in pixels."),
    "MODEL.BLIP2.VISION.patch_size": Key(
        14, "The side of a patch, in pixels.", check=divides("MODEL.BLIP2.VISION.image_size")
    ),
    "MODEL.BLIP2.VISION.hidden_act": Key("quick_gelu", "Its activation function."),
    "MODEL.BLIP2.VISION.layer_norm_eps": Key(1e-5, "The epsilon of its LayerNorm."),
    "MODEL.BLIP2.VISION.qkv_bias": Key(
        True,
        "Whether its attention has biases.",
        needs=[differs("MODEL.BLIP2.VISION.model_type", "clip_vision_model")],
    ),
    "MODEL.BLIP2.QFORMER.hidden_size": Key(768, "The Q-Former's width."),
    "MODEL.BLIP2.QFORMER.intermediate_size": Key(3072, "The width of its feed-forward networks."),
    "MODEL.BLIP2.QFORMER.num_hidden_layers": Key(12, "The number of its layers."),
    "MODEL.BLIP2.QFORMER.num_attention_heads": Key(
        12, "Its attention heads.", check=divides("MODEL.BLIP2.QFORMER.hidden_size")
    ),
    "MODEL.BLIP2.QFORMER.cross_attention_frequency": Key(
        2, "One layer in this many attends to the image."
    ),
    "MODEL.BLIP2.QFORMER.vocab_size": Key(30523, "The number of its text tokens."),
    "MODEL.BLIP2.QFORMER.max_position_embeddings": Key(512, "The longest text, in tokens."),
    "MODEL.BLIP2.QFORMER.hidden_act": Key("gelu", "Its activation function."),
    "MODEL.BLIP2.QFORMER.layer_norm_eps": Key(1e-12, "The epsilon of its LayerNorm."),
    "MODEL.BLIP2.QFORMER.use_qformer_text_input": Key(True, "Whether it can read text."),
}

BLIP2_KEYS: Keys = {
    "MODEL.BLIP2.WEIGHTS": Key(
        BLIP2_URL,
        "LAVIS's `.pth` file (a URL or a path), a Hugging Face checkpoint (a hub name or a "
        "folder), or empty for random weights.",
        on_resume=OnResume.MOVED_FILE,
    ),
    "MODEL.BLIP2.VIT_WEIGHTS": Key(
        "",
        "LAVIS's second file. If empty, it is `clip_vit_L.pth` beside WEIGHTS.",
        needs=[_LAVIS],
        on_resume=OnResume.MOVED_FILE,
    ),
    **only_if(either(_LAVIS, is_empty("MODEL.BLIP2.WEIGHTS")), _SHAPE_KEYS),
}
