"""The CRF's multilinear energy, over node states that learn from the other pairs.

N: nodes   E: pairs   D: state width   K: rank   F: appearance width
"""

import torch
from torch import Tensor, nn

from psg_blip.modeling.crf.regions import GEOMETRY

from .inputs import BOX_FEATURES, PackedGraphs

WORD_SCALE = 8  # word vectors have length 1, which is small for so many channels


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class TripletFactors(nn.Module):
    """The product of a subject's, an object's and their pair's factors.

    Args:
        dim: D.
        rank: K.
        dropout: of the subject's and the object's factors, in training.
    """

    def __init__(self, dim: int, rank: int, dropout: float) -> None:
        super().__init__()
        self.subject = nn.Sequential(
            nn.LayerNorm(dim), _mlp(dim, 2 * dim, rank), nn.Dropout(dropout)
        )
        self.object = nn.Sequential(
            nn.LayerNorm(dim), _mlp(dim, 2 * dim, rank), nn.Dropout(dropout)
        )

    def forward(self, states: Tensor, pair_factors: Tensor, graphs: PackedGraphs) -> Tensor:
        """From (N, D) states and (E, K) pair factors to (E, K). Each factor starts near 1."""
        subjects = (1 + self.subject(states)).index_select(0, graphs.subjects)
        objects = (1 + self.object(states)).index_select(0, graphs.objects)
        return subjects * objects * pair_factors


class ContextRound(nn.Module):
    """One round of message passing, from each pair to its two nodes.

    It lets pairs compete, so that a hat on one head is not also put on another. It takes the
    arguments of `TripletFactors`.
    """

    def __init__(self, dim: int, rank: int, dropout: float) -> None:
        super().__init__()
        self.factors = TripletFactors(dim, rank, dropout)
        self.update = nn.Sequential(
            nn.LayerNorm(2 * rank), _mlp(2 * rank, 2 * dim, dim), nn.Dropout(dropout)
        )

    def forward(self, states: Tensor, pair_factors: Tensor, graphs: PackedGraphs) -> Tensor:
        """From (N, D) states and (E, K) pair factors to new (N, D) states."""
        messages = self.factors(states, pair_factors, graphs).relu().square()
        empty = messages.new_zeros(len(states), messages.shape[1])
        as_subject = empty.index_add(0, graphs.subjects, messages)
        as_object = empty.index_add(0, graphs.objects, messages)
        return states + self.update(torch.cat([as_subject, as_object], -1).log1p())


class ContextEnergy(nn.Module):
    """Gives each pair the features that a linear layer turns into its predicates' energies.

    Args:
        word_dim: the width of a label's vector.
        appearance_dim: F, or 0 for a model that reads no pixels.
        dim: D.
        rank: K.
        rounds: the number of rounds of message passing.
        dropout: in training, of the word vectors, the factors and the updates.
    """

    def __init__(
        self, word_dim: int, appearance_dim: int, dim: int, rank: int, rounds: int, dropout: float
    ) -> None:
        super().__init__()
        self.word_proj = nn.Sequential(nn.Dropout(dropout), nn.Linear(word_dim, dim))
        self.box_proj = _mlp(BOX_FEATURES, dim, dim)
        self.geometry_factor = _mlp(GEOMETRY, rank, rank)
        self.rounds = nn.ModuleList(ContextRound(dim, rank, dropout) for _ in range(rounds))
        self.factors = TripletFactors(dim, rank, dropout)
        if appearance_dim:
            self.node_appearance = _appearance_proj(appearance_dim, dim)
            self.pair_appearance = _appearance_proj(appearance_dim, rank)

    def forward(
        self, graphs: PackedGraphs, words: Tensor, appearance: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """Compute the features of every ordered pair.

        Args:
            graphs: the batch.
            words: (N, word_dim) the vector of each node's label.
            appearance: (N, F) of the nodes and (E, F) of the pairs; zeros where there is no photo.

        Returns:
            (E, K).
        """
        states = self.word_proj(WORD_SCALE * words) + self.box_proj(graphs.box_features)
        pair_factors = 1 + self.geometry_factor(graphs.geometry)
        if appearance is not None:
            node_features, pair_features = appearance
            states = states + self.node_appearance(node_features)
            pair_factors = pair_factors * (1 + self.pair_appearance(pair_features))
        for context_round in self.rounds:
            states = context_round(states, pair_factors, graphs)
        return self.factors(states, pair_factors, graphs)


def _appearance_proj(inputs: int, outputs: int) -> nn.Module:
    """It starts at zero and has no bias, so a record with no photo is not affected by it."""
    proj = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(proj.weight)
    return nn.Sequential(nn.Dropout(0.5), proj)
