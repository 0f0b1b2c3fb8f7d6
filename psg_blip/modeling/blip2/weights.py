"""Builds BLIP-2 from LAVIS's two files, from a Hugging Face checkpoint, or at random.

`settings` is the MODEL.BLIP2 section of a config.
"""

import logging
import re
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode

from psg_blip.config import BLIP2_URL
from psg_blip.utils.downloads import is_hub_name
from psg_blip.utils.errors import PsgError
from psg_blip.utils.weight_files import (
    State,
    is_url,
    load_exactly,
    read_tensors,
    rename,
    split_in_proj,
)

from .model import Blip2

logger = logging.getLogger(__name__)

# From the names in LAVIS's files to those of transformers' modules, applied in this order.
_VIT_NAMES = [
    (r"^class_embedding", "embeddings.class_embedding"),
    (r"^positional_embedding", "embeddings.position_embedding.weight"),
    (r"^conv1", "embeddings.patch_embedding"),
    (r"^ln_pre", "pre_layrnorm"),
    (r"^transformer\.resblocks", "encoder.layers"),
    (r"\.attn\.", ".self_attn."),
    (r"\.ln_(\d)", r".layer_norm\1"),
    (r"c_fc", "fc1"),
    (r"c_proj", "fc2"),
    (r"^", "vision_model."),
]
_QFORMER_NAMES = [
    (r"^ln_vision", "vision_model.post_layernorm"),
    (r"^Qformer\.bert\.embeddings\.LayerNorm", "qformer.layernorm"),
    (r"^Qformer\.bert\.embeddings", "embeddings"),
    (r"^Qformer\.bert", "qformer"),
    (r"\.self\.", ".attention."),
]


def is_lavis(source: str) -> bool:
    """Whether it names LAVIS's file, and not a Hugging Face checkpoint."""
    return is_url(source) or Path(source).is_file() or source.endswith((".pth", ".pt"))


def _vit_source(settings: CfgNode) -> str:
    """LAVIS's second file, which by default lies beside the first."""
    return settings.VIT_WEIGHTS or re.sub(r"[^/]*$", "clip_vit_L.pth", settings.WEIGHTS, count=1)


def is_public(settings: CfgNode) -> bool:
    """Whether anyone can fetch the weights again, from the default addresses or from the hub."""
    if is_lavis(settings.WEIGHTS):
        return settings.WEIGHTS == BLIP2_URL and not settings.VIT_WEIGHTS
    return is_hub_name(settings.WEIGHTS) and not Path(settings.WEIGHTS).exists()


def build_blip2(settings: CfgNode, needs_text: bool) -> Blip2:
    """BLIP-2, with the weights that the settings name.

    Args:
        settings: the MODEL.BLIP2 section of a config.
        needs_text: whether the Q-Former must have its weights for text, as text guidance needs.
    """
    from transformers.initialization import no_init_weights

    if not settings.WEIGHTS:
        logger.info(
            "BLIP-2: no pretrained file is named, so it is random unless a checkpoint holds it"
        )
        return Blip2(settings.VISION, settings.QFORMER, settings.TOKENS)
    if is_lavis(settings.WEIGHTS):
        shape = settings
        state = _lavis_state(settings.WEIGHTS, _vit_source(settings))
    else:
        shape, state = _hugging_face_state(settings, needs_text)
    with no_init_weights():
        model = Blip2(shape.VISION, shape.QFORMER, shape.TOKENS)
    # Either kind of file also holds heads that CATQ+ has no use for.
    wanted = model.state_dict()
    state = {key: tensor for key, tensor in state.items() if key in wanted}
    load_exactly(model, state, settings.WEIGHTS, "BLIP-2")
    return model


def _lavis_state(qformer_source: str, vit_source: str) -> State:
    qformer = rename(read_tensors(qformer_source), _QFORMER_NAMES)
    vision_model = rename(read_tensors(vit_source), _VIT_NAMES)
    return split_in_proj(qformer | vision_model, ("q_proj", "k_proj", "v_proj"))


def _hugging_face_state(settings: CfgNode, needs_text: bool) -> tuple[CfgNode, State]:
    """The checkpoint's shape, as MODEL.BLIP2 would give it, and its tensors."""
    from transformers import AutoConfig, Blip2Config, Blip2ForImageTextRetrieval

    try:
        config = AutoConfig.from_pretrained(settings.WEIGHTS, trust_remote_code=False)
        if not isinstance(config, Blip2Config):
            raise ValueError(f"it is a {config.model_type} model")
        fields = config.to_dict()
        if needs_text and not fields["qformer_config"]["use_qformer_text_input"]:
            raise PsgError(
                f"{settings.WEIGHTS} lacks the Q-Former's text weights, which text guidance needs. "
                "Use Salesforce/blip2-itm-vit-g, or set MODEL.CATQ.GUIDANCE none"
            )
        loaded: Any = Blip2ForImageTextRetrieval.from_pretrained(
            settings.WEIGHTS, dtype=torch.float32, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        raise PsgError(
            f"MODEL.BLIP2.WEIGHTS: cannot load {settings.WEIGHTS} as a BLIP-2 folder or hub name: "
            f"{error}"
        ) from None
    shape = {
        "VISION": {key: fields["vision_config"][key] for key in settings.VISION},
        "QFORMER": {key: fields["qformer_config"][key] for key in settings.QFORMER},
        "TOKENS": config.num_query_tokens,
    }
    model, report = loaded
    # transformers fills what the file lacks with random numbers.
    missing = report["missing_keys"]
    state = {key: tensor for key, tensor in model.state_dict().items() if key not in missing}
    return CfgNode(shape), state
