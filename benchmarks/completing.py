"""`Completer`, with random weights and made-up graphs."""

from collections.abc import Callable

import numpy as np

from psg_blip.sgt import Completer
from psg_blip.sgt.data.masking import empty_masks
from psg_blip.structures import SceneGraph

from . import workload
from .models import config, random_checkpoint


class Completing:
    """What `psg-blip complete` asks: five relations, an object, and each edge's probability."""

    precision = "fp32"

    def __init__(self, file: str, device: str) -> None:
        with random_checkpoint(config(file, device, [])) as path:
            self.completer = Completer(path, device)

    def prepare(self, size: tuple[int, int]) -> Callable[[], object]:
        nodes, edges = size
        words = workload.VOCABULARY
        rng = np.random.default_rng(0)
        pairs = rng.permutation(np.argwhere(~np.eye(nodes, dtype=bool)))[:edges]
        rows = np.column_stack([pairs, rng.integers(len(words.predicates), size=edges)])
        graph = SceneGraph(
            words, rng.integers(len(words.classes), size=nodes), empty_masks(nodes), rows
        )
        return lambda: (self.completer(graph), self.completer.predicate_probabilities(graph))
