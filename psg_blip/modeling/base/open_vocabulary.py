"""Class names that a model was not trained on, which work through their word vectors."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from psg_blip.structures import Vocabulary, plain_name
from psg_blip.utils.errors import PsgError

from .label_table import LabelTable


def _key(name: str) -> str:
    return name.strip().casefold()


class OpenVocabulary:
    """A model's classes, followed by the new names that it has been given since it was loaded.

    Args:
        vocabulary: the one that the model was trained on.
        table: the word vectors of those classes.
    """

    def __init__(self, vocabulary: Vocabulary, table: LabelTable) -> None:
        self.vocabulary = vocabulary
        self.table = table
        self.new_vectors: list[Tensor] = []

    def vectors(self) -> Tensor:
        """(classes, width), for the whole of `self.vocabulary`."""
        trained = self.table()
        return torch.cat([trained, *(vectors.to(trained) for vectors in self.new_vectors)])

    def indices(self, labels: Sequence[int | str]) -> list[int]:
        """Find the class of each label. A new name is added at the end of the vocabulary.

        Args:
            labels: class indices or names. The letter case of a name does not matter.

        Returns:
            Indices into `self.vocabulary.classes`.
        """
        known = self._known_names()
        names = [label.strip() for label in labels if isinstance(label, str)]
        new_names = {_key(name): name for name in names if _key(name) not in known}
        if new_names:
            self._add(list(new_names.values()))
            known = self._known_names()

        count = len(self.vocabulary.classes)
        indices = []
        for label in labels:
            if isinstance(label, str):
                indices.append(known.get(label, known[_key(label)]))
            elif 0 <= label < count:
                indices.append(int(label))
            else:
                raise PsgError(
                    f"a mask has label {label}, but the model has {count} classes, counted from 0"
                )
        return indices

    def _known_names(self) -> dict[str, int]:
        """An exact name wins over one in another letter case, or without COCO's ending."""
        classes = list(enumerate(self.vocabulary.classes))
        return (
            {_key(plain_name(name)): index for index, name in classes}
            | {_key(name): index for index, name in classes}
            | {name: index for index, name in classes}
        )

    def _add(self, names: list[str]) -> None:
        # A trained class is embedded along, to check that the source is still the same.
        vectors = self.table.embed([self.vocabulary.classes[0], *names])
        if not torch.allclose(vectors[0], self.table()[0], atol=1e-3):
            raise PsgError(
                f"{self.table.source} does not give the word vectors "
                "that the model was trained with"
            )
        self.new_vectors.append(vectors[1:])
        self.vocabulary = replace(self.vocabulary, stuff=(*self.vocabulary.stuff, *names))
