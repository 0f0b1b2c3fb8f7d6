"""A word vector for each label."""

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
    """Holds the vectors as a buffer, so inference needs neither their source nor the training set.

    Args:
        labels_cfg: the config's MODEL.LABELS, with the source of the vectors and their width.
        kind: "classes" or "predicates".
        count: the number of labels.
    """

    def __init__(self, labels_cfg: CfgNode, kind: str, count: int) -> None:
        super().__init__()
        self.source = labels_cfg.VECTORS
        self.kind = kind
        self.filled = False
        self.vectors = nn.Buffer(torch.zeros(count, labels_cfg.WIDTH))

    def forward(self) -> Tensor:
        """The (count, width) vectors. `fill` or a checkpoint must have given them."""
        if not self.filled:
            raise PsgError(
                "this model has word vectors: call model.read_labels(records) before training it"
            )
        return self.vectors

    def fill(self, statistics: LabelStatistics) -> None:
        """Read the vectors of the training set's labels."""
        if self.source == ONE_HOT:
            self.vectors.copy_(self._one_hot(statistics))
        else:
            self.vectors.copy_(self.embed(statistics.names(self.kind)))
        self.filled = True

    def embed(self, names: Sequence[str]) -> Tensor:
        """The (names, width) vectors of any names, read from the source."""
        if self.source == ONE_HOT:
            raise PsgError(
                f"the model has no class {names[-1]!r}, and was trained without word vectors"
            )
        if not self.source:
            raise PsgError(
                f"the model has no class {names[-1]!r}, and its word vectors came from a local "
                "file. Give that file as --word-vectors or, in training, MODEL.LABELS.VECTORS"
            )
        return self._pad_to_width(word_vectors(names, self.source))

    def _one_hot(self, statistics: LabelStatistics) -> Tensor:
        """A label that training never shows gets zeros."""
        names = statistics.names(self.kind)
        # The axis is the name's alphabetical rank, so the vocabulary's order does not matter.
        axes = np.argsort(np.argsort(names))
        is_seen = statistics.in_images(self.kind).any(0)
        return self._pad_to_width(np.eye(len(names))[axes] * is_seen[:, None])

    def _pad_to_width(self, vectors: np.ndarray) -> Tensor:
        padding = self.vectors.shape[1] - vectors.shape[1]
        if padding < 0:
            raise PsgError(
                f"the vectors of {self.source} need MODEL.LABELS.WIDTH {vectors.shape[1]}"
            )
        return torch.from_numpy(np.pad(vectors, ((0, 0), (0, padding)))).to(self.vectors)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if prefix + "vectors" in state:
            self.filled = True
        super()._load_from_state_dict(state, prefix, *args)
