"""Reads the official Mask2Former files: their architecture, and their tensors under our names."""

import math
import re
from typing import Any

from detectron2.config import CfgNode

from psg_blip.config.nodes import flatten
from psg_blip.modeling.pretrained.loading import IMAGENET_MEAN, IMAGENET_STD
from psg_blip.utils.errors import PsgError
from psg_blip.utils.weight_files import State, rename, split_in_proj

# Each rule is a regular expression and its replacement. They apply in order.
_SWIN_NAMES = [
    (r"^backbone\.patch_embed\.proj", "backbone.embeddings.patch_embeddings.projection"),
    (r"^backbone\.patch_embed\.norm", "backbone.embeddings.norm"),
    (r"^backbone\.layers\.", "backbone.stages."),
    (r"^backbone\.norm(\d)", r"backbone.norms.\1"),
    (r"(blocks\.\d+)\.norm1", r"\1.layernorm_before"),
    (r"(blocks\.\d+)\.norm2", r"\1.layernorm_after"),
    (r"\.attn\.qkv\.", ".attention.in_proj_"),
    (r"\.attn\.proj", ".attention.o_proj"),
    (r"\.attn\.(relative_position_bias)_table", r".attention.\1.\1_table"),
]
_HEAD_NAMES = [
    (r"^sem_seg_head\.pixel_decoder\.(transformer\.(encoder\.)?)?", "pixel_decoder."),
    (r"^sem_seg_head\.predictor\.", "decoder."),
    (r"transformer_(cross|self)_attention_layers\.(\d+)\.norm", r"layers.\2.\1_norm"),
    (r"transformer_(cross|self)_attention_layers\.(\d+)\.\w+", r"layers.\2.\1_attention"),
    (r"transformer_ffn_layers\.(\d+)\.norm", r"layers.\1.ffn_norm"),
    (r"transformer_ffn_layers\.(\d+)\.linear1", r"layers.\1.ffn.layers.0"),
    (r"transformer_ffn_layers\.(\d+)\.linear2", r"layers.\1.ffn.out"),
    (r"out_proj", "out"),
    (r"decoder_norm", "norm"),
    (r"(static_query|query_feat)\.weight", "queries"),
    (r"query_embed\.weight", "positions"),
    (r"level_embed\.weight", "level_embed"),
    (r"class_embed", "class_head"),
    (r"mask_embed\.layers\.2", "mask_head.out"),
    (r"mask_embed", "mask_head"),
]
_SWIN_MODEL_KEYS = (
    "MODEL.BACKBONE.NAME",
    "MODEL.SWIN.EMBED_DIM",
    "MODEL.SWIN.DEPTHS",
    "MODEL.SWIN.NUM_HEADS",
    "MODEL.SWIN.WINDOW_SIZE",
    "MODEL.PIXEL_DECODER.HEADS",
    "MODEL.DECODER.HEADS",
    "MODEL.DECODER.SLOTS",
    "MODEL.PIXEL_MEAN",
    "MODEL.PIXEL_STD",
)
_RESNET_DEPTH_BY_RES4_BLOCKS = {6: 50, 23: 101, 36: 152}


def from_official(official: State, cfg: CfgNode, source: str) -> State:
    """Convert an official file's tensors to the state of our `Mask2Former`.

    Args:
        official: the tensors of the file.
        cfg: the config of the model that will load them. It must describe the same architecture.
        source: the name of the file, for error messages.

    Returns:
        The state dict.
    """
    _require_settings(official_settings(official, source), cfg, source)

    backbone: State = {}
    heads: State = {}
    for key, tensor in official.items():
        if key.startswith("criterion.") or key.endswith("relative_position_index"):
            continue  # constants that our model computes itself
        part = backbone if key.startswith("backbone.") else heads
        part[key] = tensor
    backbone = split_in_proj(rename(backbone, _SWIN_NAMES), ("q_proj", "k_proj", "v_proj"))
    return backbone | with_stacked_decoder(rename(heads, _HEAD_NAMES))


def with_stacked_decoder(state: State) -> State:
    """Give the tensors of a plain transformer decoder the shapes of our stacked one.

    That splits each packed attention projection in three, and adds a first axis of length 1.
    """
    state = split_in_proj(state, ("query", "key", "value"))
    return {
        key: tensor[None] if key.startswith("decoder.") else tensor for key, tensor in state.items()
    }


def official_settings(official: State, source: str) -> dict[str, Any]:
    """Tell the architecture of an official file from its tensors.

    Args:
        official: the tensors of the file.
        source: the name of the file, for error messages.

    Returns:
        The config keys in which the official models differ from each other or from detectron2's
        defaults, with their values, such as {"MODEL.RESNETS.DEPTH": 101, …}.
    """
    is_swin = any(key.startswith("backbone.patch_embed.") for key in official)
    try:
        backbone = _swin_settings(official) if is_swin else _resnet_settings(official)
        num_queries = len(official["sem_seg_head.predictor.query_embed.weight"])
    except (LookupError, TypeError) as error:
        raise PsgError(
            f"{source} is not a Mask2Former with a ResNet or a Swin backbone: {error!r}"
        ) from None
    return backbone | {
        "MODEL.DECODER.SLOTS": num_queries,
        "MODEL.PIXEL_MEAN": list(IMAGENET_MEAN),
        "MODEL.PIXEL_STD": list(IMAGENET_STD),
    }


def require_same_swin_model(stored_cfg: CfgNode | None, cfg: CfgNode, source: str) -> None:
    """Refuse to start from a Swin Mask2Former under the config of another architecture.

    A wrong number of heads or a wrong normalisation would otherwise load without an error.

    Args:
        stored_cfg: the config of the checkpoint, such as one that was read from transformers.
        cfg: the config of the model to train.
        source: the name of the checkpoint, for the error message.
    """
    if stored_cfg is None or stored_cfg.MODEL.BACKBONE.NAME != "SwinBackbone":
        return
    stored = flatten(stored_cfg)
    _require_settings({key: stored[key] for key in _SWIN_MODEL_KEYS}, cfg, source)


def _count_blocks(state: State, prefix: str) -> int:
    """The length of the list of modules whose tensors are named <prefix>.<index>.*"""
    matches = [re.match(rf"{re.escape(prefix)}\.(\d+)\.", key) for key in state]
    return len({match[1] for match in matches if match})


def _resnet_settings(official: State) -> dict[str, Any]:
    res4_blocks = _count_blocks(official, "backbone.res4")
    if res4_blocks not in _RESNET_DEPTH_BY_RES4_BLOCKS:
        raise LookupError(f"its backbone.res4 has {res4_blocks} blocks")
    return {
        "MODEL.BACKBONE.NAME": "build_resnet_backbone",
        "MODEL.RESNETS.DEPTH": _RESNET_DEPTH_BY_RES4_BLOCKS[res4_blocks],
        "MODEL.RESNETS.STRIDE_IN_1X1": False,  # it leaves no trace in the shapes
    }


def _swin_settings(official: State) -> dict[str, Any]:
    stages = [f"backbone.layers.{index}.blocks" for index in range(4)]
    # Each table is ((2 × window − 1)², heads).
    tables = [official[f"{stage}.0.attn.relative_position_bias_table"] for stage in stages]
    return {
        "MODEL.BACKBONE.NAME": "SwinBackbone",
        "MODEL.SWIN.EMBED_DIM": len(official["backbone.patch_embed.proj.weight"]),
        "MODEL.SWIN.DEPTHS": [_count_blocks(official, stage) for stage in stages],
        "MODEL.SWIN.NUM_HEADS": [table.shape[1] for table in tables],
        "MODEL.SWIN.WINDOW_SIZE": (math.isqrt(len(tables[0])) + 1) // 2,
    }


def _require_settings(settings: dict[str, Any], cfg: CfgNode, source: str) -> None:
    """Refuse a config of another architecture, and say what to set."""
    backbone_keys = ("MODEL.BACKBONE.", "MODEL.RESNETS.", "MODEL.SWIN.")
    values = flatten(cfg)
    differences = []
    for key, needed in settings.items():
        if cfg.MODEL.TIMM.NAME and key.startswith(backbone_keys):
            continue  # the file's backbone is not used
        if values[key] != needed:
            differences.append(f"{key} {str(needed).replace(' ', '')}")
    if differences:
        raise PsgError(
            f"{source} needs {' '.join(differences)}. Each official model has its own configs, "
            "such as mask2former_swin_tiny.yaml and catq_plus_swin_tiny.yaml"
        )
