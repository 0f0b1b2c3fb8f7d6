"""Frozen BLIP-2: a vision transformer and the Q-Former, from transformers' modules.

B: images   K: query tokens (32)   W: the Q-Former's width (768)
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from psg_blip.layers.attention import attention
from psg_blip.layers.replace import speed_up

CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


class Blip2(nn.Module):
    def __init__(self, vision: Mapping[str, Any], qformer: Mapping[str, Any], tokens: int) -> None:
        """`vision` and `qformer` hold the fields of transformers' configs."""
        from transformers import AttentionInterface, AutoConfig, AutoModel
        from transformers.models.blip_2 import modeling_blip_2 as blip

        super().__init__()
        self.shape = {"VISION": dict(vision), "QFORMER": dict(qformer), "TOKENS": tokens}
        self.is_clip, self.image_size = (
            vision["model_type"] == "clip_vision_model",
            vision["image_size"],
        )
        self.width, self.positions = qformer["hidden_size"], qformer["max_position_embeddings"]
        fields = {key: value for key, value in vision.items() if key != "model_type"}
        if self.is_clip:
            AttentionInterface.register("psg_blip", _attention)
            clip = AutoConfig.for_model(vision["model_type"], **fields)
            self.vision_model = AutoModel.from_config(clip, attn_implementation="psg_blip")
        else:
            self.vision_model = blip.Blip2VisionModel(blip.Blip2VisionConfig(**fields))
        config = blip.Blip2QFormerConfig(**qformer, encoder_hidden_size=vision["hidden_size"])
        self.qformer = blip.Blip2QFormerModel(config)
        self.embeddings = (
            blip.Blip2TextEmbeddings(config) if config.use_qformer_text_input else None
        )
        self.query_tokens = nn.Parameter(torch.randn(1, tokens, self.width))
        self.mean = nn.Buffer(255 * torch.tensor(CLIP_MEAN)[:, None, None], persistent=False)
        self.std = nn.Buffer(255 * torch.tensor(CLIP_STD)[:, None, None], persistent=False)
        speed_up(self).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def preprocess(self, images: Sequence[Tensor]) -> Tensor:
        """Unpadded (3, H, W) RGB images in 0…255, to one normalised square batch."""
        size = (self.image_size, self.image_size)
        resized = [
            F.interpolate(image[None].float(), size, mode="bicubic", antialias=True)
            for image in images
        ]
        return (torch.cat(resized).clamp(0, 255) - self.mean) / self.std

    def patch_features(self, pixels: Tensor) -> Tensor:
        features = self.vision_model(pixel_values=pixels).last_hidden_state
        # LAVIS's ln_vision normalises every token; transformers' CLIP does so only for the pooled one.
        return self.vision_model.post_layernorm(features) if self.is_clip else features

    def query(self, patches: Tensor, text: Tensor | None = None) -> Tensor:
        """(B, K, W): the query tokens, having read the image and, if given, token ids padded with 0."""
        inputs: Tensor = self.query_tokens.expand(len(patches), -1, -1)
        count, mask = inputs.shape[1], None
        if text is not None:
            assert self.embeddings is not None
            inputs, mask = (
                self.embeddings(text, query_embeds=inputs),
                _padding_mask(F.pad(text, (count, 0), value=1)),
            )
        output = self.qformer(
            inputs, query_length=count, attention_mask=mask, encoder_hidden_states=patches
        )
        return output.last_hidden_state[:, :count]

    def read(self, text: Tensor) -> Tensor:
        """(sentences, W): the first token of each row of ids, with no image."""
        assert self.embeddings is not None
        output = self.qformer(
            self.embeddings(text), query_length=0, attention_mask=_padding_mask(text)
        )
        return output.last_hidden_state[:, 0]


def _attention(
    layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, *_: Any, **__: Any
) -> tuple[Tensor, None]:
    """As transformers calls it. A frozen vision transformer has no mask and no dropout."""
    return attention(q, k, v).transpose(1, 2), None


def _padding_mask(ids: Tensor) -> Tensor:
    """Ready to add to attention scores. Given a 2-D mask, transformers would wait for the device to inspect it."""
    return torch.where(ids == 0, -torch.inf, 0.0)[:, None, None]
