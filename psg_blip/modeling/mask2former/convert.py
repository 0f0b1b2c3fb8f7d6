"""The official Mask2Former file, in this package's names and shapes."""

from detectron2.config import CfgNode

from psg_blip.utils.errors import PsgError
from psg_blip.utils.weight_files import State, rename, split_in_proj

_NAMES = [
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


def from_official(official: State, cfg: CfgNode, source: str) -> State:
    """The state of a `Mask2Former`."""
    if not any(key.startswith("sem_seg_head.") for key in official):
        raise PsgError(
            f"{source} is neither a psg-blip checkpoint nor an official Mask2Former file"
        )
    # These settings leave no trace in the tensors' shapes, and detectron2's defaults are others.
    mean, std = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
    if (
        cfg.MODEL.RESNETS.STRIDE_IN_1X1
        or [*cfg.MODEL.PIXEL_MEAN, *cfg.MODEL.PIXEL_STD] != mean + std
    ):
        raise PsgError(
            f"{source} needs MODEL.RESNETS.STRIDE_IN_1X1 False, PIXEL_MEAN {mean} and PIXEL_STD {std}"
        )
    state = rename(
        {key: value for key, value in official.items() if not key.startswith("criterion.")}, _NAMES
    )
    state = split_in_proj(state, ("query", "key", "value"))
    return {
        key: value[None] if key.startswith("decoder.") else value for key, value in state.items()
    }
