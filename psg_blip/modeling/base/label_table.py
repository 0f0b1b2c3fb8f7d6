"""A vector for each label. It is a buffer, so inference needs neither the encoder nor the training set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.data.statistics import LabelStatistics
from psg_blip.utils.errors import PsgError

from .word_vectors import word_vectors

ONE_HOT = "one-hot"


class LabelTable(nn.Module):
    def __init__(self, own: CfgNode, kind: str, count: int) -> None:
        """`own` is the config's MODEL.LABELS. `kind` is "classes" or "predicates"."""
        super().__init__()
        self.source, self.kind, self.filled = own.VECTORS, kind, False
        self.vectors = nn.Buffer(torch.zeros(count, own.WIDTH))

    def forward(self) -> Tensor:
        if not self.filled:
            raise PsgError(
                "this model has word vectors: call model.read_labels(records) before training it"
            )
        return self.vectors

    def fill(self, statistics: LabelStatistics) -> None:
        names = statistics.names(self.kind)
        if (
            self.source == ONE_HOT
        ):  # by the name's rank, so that the order of the vocabulary does not matter
            seen = statistics.in_images(self.kind).any(0)[:, None]
            vectors = self._padded(np.eye(len(names))[np.argsort(np.argsort(names))] * seen)
        else:
            vectors = self.embed(names)
        self.vectors.copy_(vectors)
        self.filled = True

    def embed(self, names: Sequence[str]) -> Tensor:
        if self.source == ONE_HOT:
            raise PsgError(
                f"the model has no class {names[-1]!r}, and was trained without word vectors"
            )
        if not self.source:
            raise PsgError(
                f"the model has no class {names[-1]!r}, and its word vectors came from a local "
                "file. Give that file as --word-vectors or, in training, MODEL.LABELS.VECTORS"
            )
        return self._padded(word_vectors(names, self.source))

    def _padded(self, vectors: np.ndarray) -> Tensor:
        if (spare := self.vectors.shape[1] - vectors.shape[1]) < 0:
            raise PsgError(
                f"the vectors of {self.source} need MODEL.LABELS.WIDTH {vectors.shape[1]}"
            )
        return torch.from_numpy(np.pad(vectors, ((0, 0), (0, spare)))).to(self.vectors)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self.filled |= prefix + "vectors" in state
        super()._load_from_state_dict(state, prefix, *rest)
