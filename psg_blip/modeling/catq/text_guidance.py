"""Text guidance (equations 2 to 6). It adds one loss in training, "loss_guidance".

BLIP-2 reads the true triplets as sentences, and each relation query is drawn to the nearest of the
tokens that it gives. Inference needs no text.

B: images   Q: queries   K: candidate targets   W: the Q-Former's width
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from psg_blip.layers.casting import full_precision
from psg_blip.layers.device import to_device
from psg_blip.modeling.blip2.model import Blip2
from psg_blip.modeling.blip2.tokenizer import (
    Tokenize,
    clean_caption,
    load_tokenizer,
    tokenizer_source,
)
from psg_blip.structures import SceneGraph
from psg_blip.utils.errors import PsgError

GUIDANCE_MODES = ("visual_text", "text", "none")  # the paper's table 3


def sentences(graph: SceneGraph) -> list[str]:
    """One sentence, such as "The cat is on the grass", for each distinct triplet of names."""
    names = graph.class_names()
    predicates = graph.vocabulary.predicates
    with_repeats = [
        f"The {names[subject]} is {predicates[predicate]} the {names[object_]}"
        for subject, object_, predicate in graph.edges
    ]
    return list(dict.fromkeys(with_repeats))


class TextGuidance:
    """The L1 loss between each projected relation query and its nearest target from BLIP-2.

    Args:
        blip2: the model's frozen BLIP-2.
        with_image: whether the Q-Former reads an image's sentences together with the image, and
            its query tokens are the targets. Otherwise it reads each sentence alone.
        weight: the paper's λ.
        tokenizer: a hub name or a folder. With none, words are hashed, for a random BLIP-2.
    """

    def __init__(self, blip2: Blip2, *, with_image: bool, weight: float, tokenizer: str) -> None:
        self.blip2 = blip2
        self.with_image = with_image
        self.weight = weight
        self.tokenizer = tokenizer

    @classmethod
    def from_config(cls, cfg: CfgNode, blip2: Blip2) -> Self:
        mode = cfg.MODEL.CATQ.GUIDANCE
        if mode not in GUIDANCE_MODES:
            choices = ", ".join(GUIDANCE_MODES)
            raise PsgError(f"MODEL.CATQ.GUIDANCE must be one of {choices}, not {mode!r}")
        return cls(
            blip2,
            with_image=mode == "visual_text",
            weight=cfg.MODEL.CATQ.GUIDANCE_WEIGHT,
            tokenizer=tokenizer_source(cfg.MODEL.BLIP2),
        )

    def __call__(self, queries: Tensor, patches: Tensor, graphs: Sequence[SceneGraph]) -> Tensor:
        """The weighted loss, summed over the images that have a triplet.

        Args:
            queries: (B, Q, W), the relation context after the projection F.
            patches: BLIP-2's features of the images.
            graphs: the truth.
        """
        targets = self.targets(patches, graphs).float()
        queries = queries.float()
        with full_precision(queries.device):
            # The cosine, times a query's length, which does not change its nearest target.
            similarities = queries.detach() @ F.normalize(targets, dim=-1).mT  # (B, Q, K)
        nearest = targets.take_along_dim(similarities.argmax(-1, keepdim=True), dim=1)
        distances = (queries - nearest).abs().mean((1, 2))
        has_triplet = to_device(
            np.array([len(graph.edges) > 0 for graph in graphs]), queries.device
        )
        return self.weight * (distances * has_triplet).sum()

    def targets(self, patches: Tensor, graphs: Sequence[SceneGraph]) -> Tensor:
        """(B, K, W): what BLIP-2 makes of each image's true triplets."""
        per_image = [sentences(graph) or [""] for graph in graphs]
        if self.with_image:
            texts = [". ".join(image_sentences) for image_sentences in per_image]
            return self.blip2.query(patches, self.token_ids(texts))
        # Repeating a sentence gives each image as many, and changes no query's nearest target.
        most = max(map(len, per_image))
        texts = [some[index % len(some)] for some in per_image for index in range(most)]
        return self.blip2.read(self.token_ids(texts)).unflatten(0, (len(graphs), most))

    def token_ids(self, texts: Sequence[str]) -> Tensor:
        """(texts, length), padded with 0. A text that is too long loses its end, but not [SEP]."""
        rows = [self.tokenize(clean_caption(text)) for text in texts]
        limit = self.blip2.max_text_length
        padded = np.zeros((len(rows), min(limit, max(map(len, rows)))), np.int64)
        for padded_row, ids in zip(padded, rows, strict=True):
            kept = ids[:-1][: limit - 1] + ids[-1:]
            padded_row[: len(kept)] = kept
        return to_device(padded, self.blip2.query_tokens.device)

    @cached_property
    def tokenize(self) -> Tokenize:
        """The tokenizer. It is loaded when it is first asked for, so inference needs none."""
        return load_tokenizer(self.tokenizer, self.blip2.qformer.config.vocab_size)
