"""Reads transformers' Mask2Former with a Swin backbone: its architecture, and its tensors."""

from typing import Any

from psg_blip.utils.weight_files import State, rename

from .convert import with_stacked_decoder

# Each rule is a regular expression and its replacement. They apply in order.
_SWIN_NAMES = [
    (r"^swin\.embeddings\.", "embeddings."),
    (r"^swin\.encoder\.layers\.", "stages."),
    *((rf"^hidden_states_norms\.stage{index + 1}", f"norms.{index}") for index in range(4)),
    (r"^", "backbone."),
]
_PIXEL_DECODER_NAMES = [
    (r"^encoder\.", ""),
    (r"^input_projections", "input_proj"),
    (r"^mask_projection", "mask_features"),
    (r"^(adapter_1|layer_1)\.0", r"\1"),
    (r"^(adapter_1|layer_1)\.1", r"\1.norm"),
    (r"self_attn_layer_norm", "norm1"),
    (r"final_layer_norm", "norm2"),
    (r"\.fc(\d)", r".linear\1"),
    (r"^", "pixel_decoder."),
]
_DECODER_NAMES = [
    (r"^decoder\.", ""),
    (r"^queries_features\.weight", "queries"),
    (r"^queries_embedder\.weight", "positions"),
    (r"^level_embed\.weight", "level_embed"),
    (r"^layernorm", "norm"),
    (r"^mask_predictor\.mask_embedder\.2\.0", "mask_head.out"),
    (r"^mask_predictor\.mask_embedder\.(\d)\.0", r"mask_head.layers.\1"),
    (r"(cross|self)_attn_layer_norm", r"\1_norm"),
    (r"(cross|self)_attn", r"\1_attention"),
    (r"final_layer_norm", "ffn_norm"),
    (r"\.fc1", ".ffn.layers.0"),
    (r"\.fc2", ".ffn.out"),
    (r"q_proj", "query"),
    (r"k_proj", "key"),
    (r"v_proj", "value"),
    (r"out_proj", "out"),
    (r"^", "decoder."),
]

# Options of transformers' config.json that our model does not have. Each must have this value,
# which is transformers' default and that of every official model.
_FIXED_OPTIONS = {
    "activation_function": "relu",
    "pre_norm": False,
    "enforce_input_projection": False,
    "common_stride": 4,
    "feature_strides": [4, 8, 16, 32],
}
_FIXED_SWIN_OPTIONS = {
    "model_type": "swin",
    "num_channels": 3,
    "patch_size": 4,
    "mlp_ratio": 4,
    "qkv_bias": True,
    "hidden_act": "gelu",
    "use_absolute_embeddings": False,
    "layer_norm_eps": 1e-5,
    "out_features": ["stage1", "stage2", "stage3", "stage4"],
}


def unsupported_option(config: dict[str, Any]) -> str:
    """Say why our model cannot hold a Mask2Former of transformers.

    Args:
        config: the content of its config.json.

    Returns:
        The first option in the way, with its value. It is empty if there is none.
    """
    swin_config = config.get("backbone_config")
    if not isinstance(swin_config, dict):
        return f"backbone_config is {swin_config!r}, not a Swin's"
    # Our model has one width throughout.
    widths = dict.fromkeys(["feature_size", "mask_feature_size"], config.get("hidden_dim", 256))
    for given, fixed in ((swin_config, _FIXED_SWIN_OPTIONS), (config, _FIXED_OPTIONS | widths)):
        for option, value in fixed.items():
            if given.get(option, value) != value:
                return f"{option} is {given[option]!r}, not {value!r}"
    return ""


def transformers_settings(config: Any) -> dict[str, Any]:
    """The config keys, with their values, that describe a `transformers.Mask2FormerConfig`."""
    swin = config.backbone_config
    return {
        "MODEL.BACKBONE.NAME": "SwinBackbone",
        "MODEL.SWIN.EMBED_DIM": swin.embed_dim,
        "MODEL.SWIN.DEPTHS": list(swin.depths),
        "MODEL.SWIN.NUM_HEADS": list(swin.num_heads),
        "MODEL.SWIN.WINDOW_SIZE": swin.window_size,
        "MODEL.DIM": config.hidden_dim,
        "MODEL.PIXEL_DECODER.LAYERS": config.encoder_layers,
        "MODEL.PIXEL_DECODER.HEADS": config.num_attention_heads,
        "MODEL.PIXEL_DECODER.FFN_DIM": config.encoder_feedforward_dim,
        "MODEL.DECODER.SLOTS": config.num_queries,
        # transformers counts the prediction before the first layer as a layer.
        "MODEL.DECODER.LAYERS": config.decoder_layers - 1,
        "MODEL.DECODER.HEADS": config.num_attention_heads,
        "MODEL.DECODER.FFN_DIM": config.dim_feedforward,
    }


def from_transformers(model: Any) -> State:
    """The state of our `Mask2Former`, from a `Mask2FormerForUniversalSegmentation`."""
    swin = model.model.pixel_level_module.encoder.state_dict()
    # No level passes through the last norm of transformers' Swin.
    swin = {key: tensor for key, tensor in swin.items() if not key.startswith("swin.layernorm.")}

    state = rename(swin, _SWIN_NAMES)
    state |= rename(model.model.pixel_level_module.decoder.state_dict(), _PIXEL_DECODER_NAMES)
    state |= rename(model.model.transformer_module.state_dict(), _DECODER_NAMES)
    state |= model.class_predictor.state_dict(prefix="decoder.class_head.")
    return with_stacked_decoder(state)
