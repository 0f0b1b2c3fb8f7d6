"""Text guidance (equations 2 to 6): in training, each slot is drawn to what BLIP-2 makes of the true triplets.

B: images   Q: slots   K: candidate targets   W: the Q-Former's width
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from psg_blip.layers.device import to_device
from psg_blip.modeling.blip2.model import Blip2
from psg_blip.modeling.blip2.weights import Tokenize, load_tokenizer
from psg_blip.structures import SceneGraph, plain_name


def sentences(graph: SceneGraph) -> list[str]:
    """One for each distinct triplet of names."""
    classes, predicates = graph.vocabulary.classes, graph.vocabulary.predicates
    names = [plain_name(classes[label]) for label in graph.labels]
    return list(
        dict.fromkeys(
            f"The {names[s]} is {predicates[p]} the {names[o]}" for s, o, p in graph.edges
        )
    )


class TextGuidance:
    def __init__(self, *, with_image: bool, weight: float, tokenizer: str) -> None:
        self.with_image, self.weight, self.tokenizer = with_image, weight, tokenizer
        self._tokenize: Tokenize | None = (
            None  # loaded at the first step, so that inference needs none
        )

    def token_ids(self, blip2: Blip2, texts: Sequence[str]) -> Tensor:
        """Padded with 0. A text that would overflow the Q-Former's positions loses its end, but for the last token."""
        self._tokenize = self._tokenize or load_tokenizer(
            self.tokenizer, blip2.qformer.config.vocab_size
        )
        rows = [
            torch.tensor(ids[:-1][: blip2.positions - 1] + ids[-1:])
            for ids in map(self._tokenize, texts)
        ]
        return to_device(pad_sequence(rows, batch_first=True), blip2.mean.device)

    def targets(self, blip2: Blip2, patches: Tensor, graphs: Sequence[SceneGraph]) -> Tensor:
        """(B, K, W)."""
        groups = [sentences(graph) or [""] for graph in graphs]
        if self.with_image:
            return blip2.query(
                patches, self.token_ids(blip2, [". ".join(group) for group in groups])
            )
        # Repeating a sentence evens out the images without changing any slot's nearest target.
        most = max(map(len, groups))
        texts = [group[i % len(group)] for group in groups for i in range(most)]
        return blip2.read(self.token_ids(blip2, texts)).unflatten(0, (len(graphs), most))

    def __call__(
        self, blip2: Blip2, patches: Tensor, graphs: Sequence[SceneGraph], lifted: Tensor
    ) -> Tensor:
        """The weighted loss, summed over the images that have a triplet. lifted: (B, Q, W), the slots' F(context)."""
        targets, lifted = self.targets(blip2, patches, graphs).float(), lifted.float()
        with torch.autocast(lifted.device.type, enabled=False):
            nearest = (lifted.detach() @ F.normalize(targets, dim=-1).mT).argmax(-1, keepdim=True)
        distances = (lifted - targets.take_along_dim(nearest, dim=1)).abs().mean((1, 2))
        related = to_device(torch.tensor([len(graph.edges) > 0 for graph in graphs]), lifted.device)
        return self.weight * (distances * related).sum()
