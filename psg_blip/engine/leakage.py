"""A score means what its name says: validation and held-out data are data not trained on."""

from detectron2.config import CfgNode

from psg_blip.checkpoint import Weights
from psg_blip.data.catalog import cut_validation, load_dataset
from psg_blip.data.records import without_classes
from psg_blip.data.trained_on import TrainedOn
from psg_blip.utils.errors import PsgError

from .datasets import RunData


def trained_on_by(weights: Weights | None, data: RunData) -> TrainedOn:
    """What these weights have learned from, as far as it can be known."""
    if weights is None or weights.config is None:
        return TrainedOn()
    if weights.trained_on is not None:
        return weights.trained_on
    return _inferred(weights, weights.config.DATASETS, data)


def _inferred(weights: Weights, settings: CfgNode, data: RunData) -> TrainedOn:
    """For a checkpoint that does not say: cut its training split again, from the data at hand."""
    classes = weights.vocabulary.classes
    held_out = tuple(i for i, name in enumerate(classes) if name in settings.HELD_OUT_CLASSES)
    trained_on = TrainedOn()
    for name in set(settings.TRAIN) & set(data.train_names):
        split = load_dataset(name, settings.FIRST_IMAGES)
        if split.vocabulary.classes == classes:
            records, _ = cut_validation(split, settings.VAL_PHOTOS)
            kept = (without_classes(record, held_out) for record in records)
            trained_on |= TrainedOn.of(kept, split.vocabulary)
    if weights.trainer and not trained_on.classes:
        return TrainedOn(classes=frozenset(classes) - set(settings.HELD_OUT_CLASSES))
    return trained_on


def require_unseen(data: RunData, trained_on: TrainedOn, source: str) -> None:
    """Refuse a validation split, or held-out classes, that the weights at `source` have seen."""
    for name, split in data.validation.items():
        if num_seen := trained_on.count_in(split.records):
            raise PsgError(
                f"DATASETS.VAL_PHOTOS: {source} was trained on {num_seen} of the "
                f"{len(split.records)} images of {name}, so they cannot validate it. "
                "Give the value of its own training"
            )
    if seen_classes := sorted(trained_on.classes & set(data.held_out_classes)):
        raise PsgError(
            f"DATASETS.HELD_OUT_CLASSES: {source} was trained on {', '.join(seen_classes)}, "
            "so their scores would not be held out"
        )
