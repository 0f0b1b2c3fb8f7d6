"""Moves a trained relation model to a dataset's classes and predicates.

P: the dataset's predicates
"""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import Tensor

from psg_blip.config import set_vocabulary
from psg_blip.modeling.context_crf import ContextCRF, FineTunedCRF
from psg_blip.modeling.context_crf.patch_classifier import name_key
from psg_blip.segmenters import patch_classifier_of
from psg_blip.structures import Vocabulary

# A predicate that borrows another's weights starts with logits that are lower by this much, times
# one minus the similarity of their names. So the lender itself, or its nearest borrower, wins.
BORROWING_PENALTY = 4.0


def transfer(
    source: ContextCRF, source_cfg: CfgNode, vocabulary: Vocabulary
) -> tuple[FineTunedCRF, CfgNode]:
    """Build the untuned model: the source's weights, under the dataset's names.

    A class keeps its word vector, or gets that of its name. A predicate keeps its weights, or
    borrows those of the trained predicate whose name has the nearest word vector.

    Args:
        source: the trained model.
        source_cfg: the config that it was built from.
        vocabulary: the dataset's.

    Returns:
        The new model, in evaluation mode, and its config.
    """
    cfg = source_cfg.clone()
    cfg.MODEL.META_ARCHITECTURE = FineTunedCRF.__name__
    set_vocabulary(cfg, vocabulary)
    model = build_model(cfg).eval()

    lenders, similarities = _match_predicates(source, vocabulary.predicates)
    state = source.state_dict()
    for name, tensor in state.items():
        if name.startswith(source.predicate_heads):
            state[name] = tensor[lenders]
    for member in range(len(source.heads)):
        state[f"heads.{member}.bias"] -= BORROWING_PENALTY * (1 - similarities)
    labels = source.classes.indices(vocabulary.classes)
    state["labels.vectors"] = source.classes.vectors()[labels]
    # A source that was fine-tuned has a patch classifier, which serves only the same classes.
    classifier = patch_classifier_of(source)
    if classifier is None or not _has_same_classes(source.vocabulary, vocabulary):
        classifier = model.patch_classifier
    state |= classifier.state_dict(prefix="patch_classifier.")
    model.load_state_dict(state)
    return model, cfg


def _has_same_classes(first: Vocabulary, second: Vocabulary) -> bool:
    return first.things == second.things and first.stuff == second.stuff


def _match_predicates(source: ContextCRF, names: Sequence[str]) -> tuple[Tensor, Tensor]:
    """(P,) the trained predicate of the source that is most like each name, and (P,) how alike."""
    trained = source.loss.counts.nonzero()[:, 0]
    trained_names = [source.vocabulary.predicates[predicate] for predicate in trained]
    is_same = torch.tensor(
        [[name_key(name) == name_key(other) for other in trained_names] for name in names],
        device=source.device,
    )
    similarities = is_same.float()
    if not is_same.any(1).all():
        vectors = source.labels.embed([*names, *trained_names])
        cosines = vectors[: len(names)] @ vectors[len(names) :].T
        similarities = torch.where(is_same, 1.0, cosines.clamp(max=0.99))
    best_similarities, best = similarities.max(1)
    return trained[best], best_similarities
