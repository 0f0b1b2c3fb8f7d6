"""Frozen BLIP-2: a vision transformer and the Q-Former, made of transformers' modules.

B: images   S: the side of the vision model's input (224)   N: its tokens (257)   V: their width
K: the Q-Former's query tokens (32)   W: their width (768)
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from psg_blip.layers.attention import register_attention
from psg_blip.layers.inference import FrozenNetwork

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


class Blip2(FrozenNetwork):
    """It has no trained weight, and stays in eval mode.

    Args:
        vision: the fields of transformers' config of the vision model, with its "model_type".
        qformer: those of the Q-Former's config.
        num_tokens: K.
    """

    def __init__(
        self, vision: Mapping[str, Any], qformer: Mapping[str, Any], num_tokens: int
    ) -> None:
        from transformers.models.blip_2 import modeling_blip_2 as blip  # slow to import

        super().__init__()
        self.shape = {"VISION": dict(vision), "QFORMER": dict(qformer), "TOKENS": num_tokens}
        self.is_clip = vision["model_type"] == "clip_vision_model"
        self.image_size = vision["image_size"]
        self.width = qformer["hidden_size"]
        self.max_text_length = qformer["max_position_embeddings"]

        self.vision_model = _build_vision_model(vision)
        config = blip.Blip2QFormerConfig(**qformer, encoder_hidden_size=vision["hidden_size"])
        self.qformer = blip.Blip2QFormerModel(config)
        self.embeddings = None
        if config.use_qformer_text_input:
            self.embeddings = blip.Blip2TextEmbeddings(config)
        self.query_tokens = nn.Parameter(torch.randn(1, num_tokens, self.width))
        self.mean = nn.Buffer(255 * torch.tensor(CLIP_MEAN)[:, None, None], persistent=False)
        self.std = nn.Buffer(255 * torch.tensor(CLIP_STD)[:, None, None], persistent=False)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def preprocess(self, images: Sequence[Tensor]) -> Tensor:
        """From unpadded (3, H, W) RGB images, from 0 to 255, to a normalised (B, 3, S, S) batch."""
        size = self.image_size, self.image_size
        resized = [
            F.interpolate(image[None].float(), size, mode="bicubic", antialias=True)
            for image in images
        ]
        return (torch.cat(resized).clamp(0, 255) - self.mean) / self.std

    def patch_features(self, pixels: Tensor) -> Tensor:
        """The vision model's (B, N, V) features of what `preprocess` gives."""
        with self.in_stored_precision():
            features = self.vision_model(pixel_values=pixels).last_hidden_state
            # LAVIS normalises every token, and transformers' CLIP only the pooled one.
            return self.vision_model.post_layernorm(features) if self.is_clip else features

    def query(self, patches: Tensor, text: Tensor | None = None) -> Tensor:
        """The Q-Former's query tokens, when they have read the image, and any text.

        Args:
            patches: (B, N, V), from `patch_features`.
            text: (B, length) token ids, padded with 0.

        Returns:
            (B, K, W).
        """
        tokens: Tensor = self.query_tokens.expand(len(patches), -1, -1)
        num_queries = tokens.shape[1]
        mask = None
        if text is not None:
            assert self.embeddings is not None
            tokens = self.embeddings(text, query_embeds=tokens)
            mask = self._padding_mask(F.pad(text, (num_queries, 0), value=1))
        with self.in_stored_precision():
            output = self.qformer(
                tokens, query_length=num_queries, attention_mask=mask, encoder_hidden_states=patches
            )
        return output.last_hidden_state[:, :num_queries].float()

    def read(self, text: Tensor) -> Tensor:
        """The (sentences, W) first token of (sentences, length) ids, read with no image."""
        assert self.embeddings is not None
        with self.in_stored_precision():
            tokens = self.embeddings(text)
            output = self.qformer(tokens, query_length=0, attention_mask=self._padding_mask(text))
        return output.last_hidden_state[:, 0].float()

    def _padding_mask(self, ids: Tensor) -> Tensor:
        """(B, 1, 1, length), to add to attention scores.

        Given a mask of two dimensions, transformers would wait for the device to inspect it.
        """
        return torch.where(ids == 0, -torch.inf, 0.0).to(self.query_tokens.dtype)[:, None, None]


def _build_vision_model(vision: Mapping[str, Any]) -> Any:
    """CLIP's ViT-L, as in LAVIS's files, or BLIP-2's own ViT-g."""
    from transformers import AutoConfig, AutoModel, Blip2VisionConfig, Blip2VisionModel

    fields = {key: value for key, value in vision.items() if key != "model_type"}
    if vision["model_type"] != "clip_vision_model":
        return Blip2VisionModel(Blip2VisionConfig(**fields))
    config = AutoConfig.for_model(vision["model_type"], **fields)
    return AutoModel.from_config(config, attn_implementation=register_attention())
