"""A fine-tuning from start to end."""

import copy
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from psg_blip.checkpoint import save_checkpoint
from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.data.box_mapper import BoxMapper
from psg_blip.data.coco import COCO
from psg_blip.data.mapper import InferenceMapper
from psg_blip.data.records import Record, record_labels
from psg_blip.data.trained_on import TrainedOn
from psg_blip.evaluation.prior import FrequencyPrior
from psg_blip.modeling.context_crf import ContextCRF, FineTunedCRF
from psg_blip.predictor import NO_SEGMENTER, READY_MADE
from psg_blip.segmenters import DEFAULT
from psg_blip.segmenters.default import load_stuff_head
from psg_blip.segmenters.networks import FrozenNetworks, holds_default_models
from psg_blip.utils.errors import PsgError

from . import output as output_folder
from .class_training import choose_photos, fit_patch_classifier
from .feature_cache import FeatureCache
from .relation_training import Recipe, train_relations
from .scoring import Comparison
from .splits import Splits, has_photo_and_masks, load_splits, with_records
from .transfer import transfer

logger = logging.getLogger(__name__)

MAX_SCORED_PHOTOS = 200  # each takes seconds to segment. `psg-blip evaluate` scores any number
MAX_LISTED_NAMES = 10


def finetune(
    annotations: str | Path,
    image_root: str | Path,
    output: str | Path,
    *,
    weights: str | Path | None = None,
    segmenter: str | Path = DEFAULT,
    relearn: Sequence[str] = (),
    val_photos: int | None = None,
    features: str | Path | None = None,
    word_vectors: str | Path | None = None,
    device: str | None = None,
    seed: int = 0,
    recipe: Recipe | None = None,
) -> dict[str, Any]:
    """Adapt a relation model, and the default segmenter, to a dataset's classes and predicates.

    Args:
        annotations: the dataset's annotation file.
        image_root: the folder that its paths start from.
        output: a new folder, or that of a run that was stopped. It gets model_final.pth.
        weights: the `ContextCRF` to start from. By default it is the ready-made model.
        segmenter: "default", a folder that holds the default's three models, or "none". With
            "none", only the relations are learnt and scored, and no photo is read.
        relearn: classes to learn from the masks, although the segmenter knows their names.
        val_photos: how many training photos to hold out. By default a fifth, and at most 200.
        features: the folder for the frozen networks' outputs. By default it is in `output`.
        word_vectors: where the starting model's are now, if they have moved.
        device: by default the GPU, if there is one.
        seed: of training's random draws.
        recipe: other settings for training the relation model.

    Returns:
        The content of the folder's finetune.json, which has the scores.
    """
    output = Path(output)
    output_folder.require_usable(output)
    models_folder = _models_folder(segmenter)
    uses_photos = segmenter != NO_SEGMENTER
    if not uses_photos and (relearn or features):
        raise PsgError("--relearn and --features have no effect with --segmenter none")

    start = LoadedCheckpoint(weights or READY_MADE, device)
    seen = start.weights.trained_on or TrainedOn()
    splits = load_splits(Path(annotations), Path(image_root), val_photos, seen)
    untuned, cfg = _untuned_model(start, splits, relearn, word_vectors)
    cfg.SEED = seed
    model = copy.deepcopy(untuned)

    training = splits.training.records
    scored = splits.test or splits.validation
    class_photos = _photos_for_classes(model, training) if uses_photos else []
    scored_photos = list(filter(has_photo_and_masks, scored.records)) if uses_photos else []
    scored_photos = scored_photos[:MAX_SCORED_PHOTOS]
    _require_files(class_photos + scored_photos)
    training_masks = _count_masks(class_photos, model)

    with output_folder.claimed(output):
        if class_photos or scored_photos:
            networks = FrozenNetworks(model.device, amp=True, folder=models_folder)
            cache = FeatureCache(Path(features or output / output_folder.FEATURES), networks)
        if class_photos:
            fit_patch_classifier(model.patch_classifier, class_photos, cache, seed)
        _warn_of_unlearnt_classes(model)
        mapper = BoxMapper(cfg)
        validation = splits.validation.records
        steps = train_relations(model, mapper, training, validation, recipe or Recipe(), seed)

        report: dict[str, Any] = {
            "annotations": str(annotations),
            "started_from": str(weights or "the ready-made model"),
            "seed": seed,
            "steps": steps,
            "training_images": len(training),
            "training_masks": training_masks,
            "validation_image_ids": [record["image_id"] for record in validation],
            "scored_on": "test" if splits.test else "validation",
        }
        # The prior needs no validation, so it may count those photos too, unless they are scored.
        counted = training + validation if splits.test else training
        comparison = Comparison(FrequencyPrior(counted, model.vocabulary), untuned, model)
        report["predcls"] = comparison.score_on_true_masks(scored, mapper)
        if scored_photos:
            report["sgdet"] = comparison.score_on_photos(
                with_records(scored, scored_photos),
                cache,
                load_stuff_head(model.device, models_folder),
                InferenceMapper(cfg),
            )

        output_folder.write_report(output, report)
        trained_on = seen | TrainedOn.of(training, model.vocabulary)
        # The checkpoint comes last, so a folder that has it is complete.
        trainer = {"steps": steps, "trained_on": trained_on.encode()}
        save_checkpoint(output / output_folder.CHECKPOINT, model, cfg, trainer)
    return report


def _models_folder(segmenter: str | Path) -> Path | None:
    """The folder of the default segmenter's models, or None if they come from the hub."""
    if segmenter in (DEFAULT, NO_SEGMENTER):
        return None
    if not holds_default_models(Path(segmenter)):
        raise PsgError(
            f"--segmenter is {segmenter}, but only the default segmenter can be fine-tuned. "
            "Give default, a folder that holds its three models, or none"
        )
    return Path(segmenter)


def _untuned_model(
    start: LoadedCheckpoint, splits: Splits, relearn: Sequence[str], word_vectors: str | Path | None
) -> tuple[FineTunedCRF, CfgNode]:
    """The starting weights under the dataset's names, and their config."""
    vocabulary = splits.training.vocabulary
    if unknown := [name for name in relearn if name not in vocabulary.classes]:
        raise PsgError(f"--relearn: {splits.training.annotation_file} has no class {unknown[0]!r}")
    start.cfg.MODEL.LABELS.VECTORS = str(word_vectors or start.cfg.MODEL.LABELS.VECTORS)
    source = start.build()
    if not isinstance(source, ContextCRF):
        raise PsgError(
            f"{start.weights.source} holds a {start.name}, and only a relation model like the "
            "ready-made one can be fine-tuned so. Give it to `psg-blip train` as MODEL.WEIGHTS"
        )
    model, cfg = transfer(source, start.cfg, vocabulary)
    model.patch_classifier.mark_as_new(relearn)
    return model, cfg


def _photos_for_classes(model: FineTunedCRF, training: list[Record]) -> list[Record]:
    """The records to fit the patch classifier to. It is not needed for COCO's own classes."""
    is_new = model.patch_classifier.is_new.cpu().numpy()
    if not is_new.any() and len(is_new) == len(COCO.classes):
        return []
    return choose_photos(list(filter(has_photo_and_masks, training)), is_new)


def _require_files(records: list[Record]) -> None:
    """A missing file should stop the run now, and not after minutes."""
    for record in records:
        for key in ("file_name", "pan_seg_file_name"):
            if not Path(record[key]).is_file():
                raise PsgError(
                    f"no file at {Path(record[key]).absolute()}, the {key} of image_id "
                    f"{record['image_id']!r}. Check --image-root, or give --segmenter none to "
                    "learn the relations alone"
                )


def _count_masks(records: list[Record], model: FineTunedCRF) -> dict[str, int]:
    """How many masks of each class the records have, by the class's name."""
    names = model.vocabulary.classes
    return dict(Counter(names[label] for record in records for label in record_labels(record)))


def _warn_of_unlearnt_classes(model: FineTunedCRF) -> None:
    if names := model.patch_classifier.unlearnt_classes():
        listed = ", ".join(names[:MAX_LISTED_NAMES])
        if len(names) > MAX_LISTED_NAMES:
            listed += f" and {len(names) - MAX_LISTED_NAMES} more"
        logger.warning(
            f"The model will not find these classes in photos, as the segmenter does not know "
            f"them and it learnt from no mask of them: {listed}"
        )
