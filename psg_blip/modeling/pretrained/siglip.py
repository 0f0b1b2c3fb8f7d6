"""SigLIP (Zhai et al., ICCV 2023), frozen: texts and regions of a photo, in one space.

T: patches   M: regions   D: EMBEDDING_DIM
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from psg_blip.layers.frozen import freeze, inference_dtype
from psg_blip.utils.downloads import WEIGHT_FILES, HubModel

from .loading import load_pretrained, network_input

SIGLIP = HubModel(
    "google/siglip-base-patch16-224",
    "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    (*WEIGHT_FILES, "tokenizer.json"),
)
SIDE = 224
GRID = 14  # patches along a side
EMBEDDING_DIM = 768
TEXT_LENGTH = 64
PAD_TOKEN = 1
TEXTS_PER_BATCH = 32


class Siglip:
    """The frozen SigLIP. It is not an nn.Module, so no checkpoint or optimiser takes its weights.

    Args:
        device: where it runs, in bf16 if the device has it.
    """

    def __init__(self, device: torch.device) -> None:
        from transformers import SiglipModel

        self.folder = SIGLIP.folder("Run once on a machine that reaches huggingface.co")
        model = load_pretrained(SiglipModel, self.folder)
        self.model = freeze(model, device, inference_dtype(device, amp=True))
        self.pooling = self.model.vision_model.head.float()
        self.model.vision_model.use_head = False

    @cached_property
    def tokenizer(self) -> Any:
        """Pads and cuts each text to TEXT_LENGTH tokens, as in SigLIP's training."""
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        tokenizer.enable_truncation(TEXT_LENGTH)
        tokenizer.enable_padding(length=TEXT_LENGTH, pad_id=PAD_TOKEN)
        return tokenizer

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """The (len(texts), D) embeddings, each of length 1."""
        ids = [encoding.ids for encoding in self.tokenizer.encode_batch(list(texts))]
        batches = torch.tensor(ids, device=self.model.device).split(TEXTS_PER_BATCH)
        embeddings = [self.model.text_model(batch).pooler_output for batch in batches]
        return F.normalize(torch.cat(embeddings).float(), dim=-1)

    @torch.no_grad()
    def patches(self, photo: np.ndarray) -> Tensor:
        """From (H, W, 3) uint8 RGB to (T, D), row by row."""
        half = (127.5,) * 3
        image = network_input(photo, (SIDE, SIDE), self.model.logit_scale, half, half)
        return self.model.vision_model(image).last_hidden_state[0]

    @torch.no_grad()
    def embed_regions(self, patches: Tensor, coverage: Tensor) -> Tensor:
        """SigLIP's own attention pooling, with its attention kept to each region.

        Args:
            patches: (T, D).
            coverage: (M, T) the share of each patch that each region covers.

        Returns:
            (M, D), each of length 1.
        """
        head = self.pooling
        patches = patches.float()
        probes = head.probe[0].expand(len(coverage), -1)
        bias = coverage.clamp(min=1e-12).log()
        pooled = head.attention(probes, patches, patches, attn_mask=bias, need_weights=False)[0]
        return F.normalize(pooled + head.mlp(head.layernorm(pooled)), dim=-1)
