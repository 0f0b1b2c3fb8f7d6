"""Builds BLIP-2 and its tokenizer from LAVIS's two files, from a Hugging Face checkpoint, or at random."""

import logging
import re
import zlib
from collections.abc import Callable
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

BERT = "google-bert/bert-base-uncased"
Tokenize = Callable[[str], list[int]]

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


def _vit_source(own: CfgNode) -> str:
    return own.VIT_WEIGHTS or re.sub(r"[^/]*$", "clip_vit_L.pth", own.WEIGHTS, count=1)


def is_public(own: CfgNode) -> bool:
    """Whether MODEL.BLIP2 names weights that anyone can fetch again: the default addresses, or the hub."""
    if is_lavis(own.WEIGHTS):
        return own.WEIGHTS == BLIP2_URL and not own.VIT_WEIGHTS
    return is_hub_name(own.WEIGHTS) and not Path(own.WEIGHTS).exists()


def build_blip2(own: CfgNode, needs_text: bool) -> Blip2:
    """From the MODEL.BLIP2 section of a config."""
    from transformers.initialization import no_init_weights

    if not own.WEIGHTS:
        logger.info(
            "BLIP-2: no pretrained file is named, so it is random unless a checkpoint holds it"
        )
        return Blip2(own.VISION, own.QFORMER, own.TOKENS)
    if is_lavis(own.WEIGHTS):
        shape, state = own, _lavis_state(own.WEIGHTS, _vit_source(own))
    else:
        shape, state = _hugging_face_state(own, needs_text)
    with no_init_weights():
        model = Blip2(shape.VISION, shape.QFORMER, shape.TOKENS)
    # Either kind of file also holds heads that CATQ+ has no use for.
    wanted = model.state_dict()
    load_exactly(
        model, {key: value for key, value in state.items() if key in wanted}, own.WEIGHTS, "BLIP-2"
    )
    return model


def _lavis_state(qformer_source: str, vit_source: str) -> State:
    state = rename(read_tensors(qformer_source), _QFORMER_NAMES) | rename(
        read_tensors(vit_source), _VIT_NAMES
    )
    return split_in_proj(state, ("q_proj", "k_proj", "v_proj"))


def _hugging_face_state(own: CfgNode, needs_text: bool) -> tuple[CfgNode, State]:
    from transformers import AutoConfig, Blip2Config, Blip2ForImageTextRetrieval

    try:
        config = AutoConfig.from_pretrained(own.WEIGHTS, trust_remote_code=False)
        if not isinstance(config, Blip2Config):
            raise ValueError(f"it is a {config.model_type} model")
        fields = config.to_dict()
        if needs_text and not fields["qformer_config"]["use_qformer_text_input"]:
            raise PsgError(
                f"{own.WEIGHTS} lacks the Q-Former's text weights, which text guidance needs. "
                "Use Salesforce/blip2-itm-vit-g, or set MODEL.CATQ.GUIDANCE none"
            )
        loaded: Any = Blip2ForImageTextRetrieval.from_pretrained(
            own.WEIGHTS, dtype=torch.float32, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        raise PsgError(
            f"MODEL.BLIP2.WEIGHTS: cannot load {own.WEIGHTS} as a BLIP-2 folder or hub name: {error}"
        ) from None
    shape = {
        "VISION": {key: fields["vision_config"][key] for key in own.VISION},
        "QFORMER": {key: fields["qformer_config"][key] for key in own.QFORMER},
        "TOKENS": config.num_query_tokens,
    }
    model, report = loaded
    # transformers fills what the file lacks with random numbers.
    return CfgNode(shape), {
        k: v for k, v in model.state_dict().items() if k not in report["missing_keys"]
    }


def tokenizer_source(own: CfgNode) -> str:
    """The folder or hub name of the tokenizer that goes with these weights; empty for random ones."""
    if own.TOKENIZER or not own.WEIGHTS:
        return own.TOKENIZER
    return own.WEIGHTS if Path(own.WEIGHTS, "tokenizer.json").is_file() else BERT


def load_tokenizer(source: str, size: int) -> Tokenize:
    """Text to ids under `size`, none of them 0. With no source, which suits a random BLIP-2, words are hashed."""
    if not source:
        return lambda text: [
            1,
            *(2 + zlib.crc32(word.encode()) % (size - 2) for word in text.lower().split()),
        ]

    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise PsgError(
            f"cannot load the tokenizer {source}; MODEL.BLIP2.TOKENIZER takes a folder: {error}"
        ) from None
    if tokenizer.vocab_size > size or tokenizer.pad_token_id != 0:
        raise PsgError(
            f"the tokenizer {source} is not that of this BLIP-2's {size} words; set MODEL.BLIP2.TOKENIZER"
        )
    return lambda text: tokenizer(text, verbose=False)["input_ids"]
