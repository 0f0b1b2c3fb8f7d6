#!/usr/bin/env python
"""The experiments of docs/fine-tuning.md that need more than one command.

classes: how many examples it takes to learn classes that are withheld from the segmenter.
vrd:     whether weights that saw none of VRD help, when VRD has only 100 labelled photos.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import torch
from detectron2.modeling import build_model
from tabulate import tabulate

from psg_blip.checkpoint import save_checkpoint
from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.data.box_mapper import record_boxes
from psg_blip.data.records import Split, load_split, record_labels, record_photo, true_graph
from psg_blip.finetuning import finetune
from psg_blip.finetuning.class_training import fit_patch_classifier
from psg_blip.finetuning.feature_cache import FeatureCache
from psg_blip.finetuning.relation_training import Recipe
from psg_blip.finetuning.scoring import FINE_TUNED, PRIOR, UNTUNED, count_masks
from psg_blip.modeling.context_crf.patch_classifier import PatchClassifier
from psg_blip.ready_made import public_data
from psg_blip.ready_made.rebuild import train_relations
from psg_blip.ready_made.scenes import Scene
from psg_blip.ready_made.sources import action_sources
from psg_blip.segmenters.adapted import AdaptedSegmenter
from psg_blip.segmenters.default import DefaultSegmenter, load_stuff_head, prepare_photo
from psg_blip.segmenters.networks import FrozenNetworks
from psg_blip.utils.errors import exit_on_mistake

CPU = torch.device("cpu")
# The three commonest things and the two commonest stuff classes of the training photos.
WITHHELD = ("person", "cup", "car", "tree-merged", "sky-other-merged")
PHOTO_COUNTS = (6, 24, 96)
VRD_PHOTOS = 100
SEEDS = (0, 1, 2)
SCRATCH_RECIPE = Recipe(learning_rate=6e-3)  # better for random weights, on held-out photos


def score_classes(data: Path, output: Path) -> None:
    """Print each withheld class's F1 on the test photos, for several amounts of training photos."""
    dataset = data / "coco200/psg/psg.json", data / "coco200/coco"
    training = load_split(*dataset, "train")
    test = load_split(*dataset, "test")
    cache = FeatureCache(output / "features", FrozenNetworks(CPU, amp=True))
    stuff_head = load_stuff_head(CPU)
    labels = [training.vocabulary.classes.index(name) for name in WITHHELD]

    scores = _f1_scores(DefaultSegmenter(cache.networks, stuff_head), cache, test)
    rows = [["not withheld", *(f"{scores[label]:.0f}" for label in labels)]]
    for count in PHOTO_COUNTS:
        # The photos are spread over the file, as neighbours in it may be alike.
        records = training.records[:: len(training.records) // count][:count]
        classifier = PatchClassifier(training.vocabulary)
        classifier.mark_as_new(WITHHELD)
        fit_patch_classifier(classifier, records, cache, seed=0)
        scores = _f1_scores(AdaptedSegmenter(cache.networks, stuff_head, classifier), cache, test)
        masks = Counter(label for record in records for label in record_labels(record))
        cells = [f"{scores[label]:.0f} ({masks[label]})" for label in labels]
        rows.append([f"{count} photos", *cells])
    print(tabulate(rows, ["F1 (training masks)", *WITHHELD]))


def _f1_scores(segmenter: DefaultSegmenter, cache: FeatureCache, test: Split) -> list[float]:
    """For each class, the F1 of its masks at an IoU of 0.5, in percent."""
    counts: Counter[tuple[int, str]] = Counter()
    for record in test.records:
        sample = prepare_photo(record_photo(record))
        features = cache.features(sample["photo"], keep_embedding=True)
        segments = segmenter.segment_features(sample, features)
        counts += count_masks(segments, true_graph(record, test.vocabulary))
    return [
        200 * counts[label, "correct"] / max(1, counts[label, "true"] + counts[label, "predicted"])
        for label in range(len(test.vocabulary.classes))
    ]


def score_vrd(data: Path, output: Path) -> None:
    """Print PredCls on VRD's test photos. Each seed draws its own labelled photos."""
    pretrained = output / "without_vrd/training/model_final.pth"
    if not pretrained.is_file():
        _train_without_vrd(data, output / "without_vrd")

    rows = defaultdict(list)
    for seed in SEEDS:
        folder = output / f"seed_{seed}"
        folder.mkdir()
        dataset = _write_vrd_subset(data, folder / "psg.json", seed), data / "vrd/coco"
        random_weights = _write_random_weights(pretrained, folder, seed)
        runs = {
            "weights that saw no VRD": (pretrained, Recipe()),
            "from scratch": (random_weights, Recipe()),
            "from scratch, at its own learning rate": (random_weights, SCRATCH_RECIPE),
        }
        for number, (name, (weights, recipe)) in enumerate(runs.items()):
            run = folder / f"run_{number}"
            report = finetune(
                *dataset, run, weights=weights, segmenter="none", seed=seed, recipe=recipe
            )
            scores = report["predcls"]["scores"]
            if weights == pretrained:
                rows[PRIOR].append(scores[PRIOR])
                rows[UNTUNED].append(scores[UNTUNED])
            rows[name].append(scores[FINE_TUNED])

    table = []
    for name, seeds in rows.items():
        cells = [name]
        for measure in ("R@20", "mR@20"):
            values = np.array([scores[measure] for scores in seeds])
            cells.append(f"{values.mean():.1f} ± {values.std(ddof=1):.1f} {values.round(1)}")
        table.append(cells)
    print(tabulate(table, ["", "R@20", "mR@20"]))


def _train_without_vrd(data: Path, output: Path) -> None:
    """Train as `psg-blip rebuild` does, on the other sources. COCO gives the unrelated objects."""
    photos = []
    for record in public_data.coco_training_records(data):
        size = np.array([record["width"], record["height"]])
        photos.append(Scene(size, record_labels(record), record_boxes(record), relations=[]))
    graphs = public_data.read_action_graphs(data / "boxes")
    sources = action_sources(graphs, photos, np.random.default_rng(0))
    train_relations(sources, output, ["MODEL.DEVICE", "cpu"])


def _write_vrd_subset(data: Path, path: Path, seed: int) -> Path:
    """Write VRD with all its test photos, and VRD_PHOTOS of its training photos."""
    content = json.loads((data / "vrd/psg/psg.json").read_text())
    test_ids = set(content["test_image_ids"])
    test = [record for record in content["data"] if record["image_id"] in test_ids]
    training = [record for record in content["data"] if record["image_id"] not in test_ids]
    training = [record for record in training if record["relations"]]
    chosen = np.random.default_rng(seed).permutation(len(training))[:VRD_PHOTOS]
    content["data"] = [training[index] for index in chosen] + test
    path.write_text(json.dumps(content))
    return path


def _write_random_weights(like: Path, folder: Path, seed: int) -> Path:
    """Write an untrained model that has a checkpoint's architecture and word vectors."""
    checkpoint = LoadedCheckpoint(like, "cpu")
    torch.manual_seed(seed)
    model = build_model(checkpoint.cfg)
    kept = {name: checkpoint.weights.state[name] for name in ("labels.vectors", "loss.counts")}
    model.load_state_dict(kept, strict=False)
    save_checkpoint(folder / "random.pth", model, checkpoint.cfg)
    return folder / "random.pth"


def main() -> None:
    experiments = {"classes": score_classes, "vrd": score_vrd}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("data", type=Path, help="the folder that `psg-blip rebuild` takes")
    parser.add_argument("--output", type=Path, required=True, help="a folder for the runs")
    args = parser.parse_args()
    with exit_on_mistake():
        experiments[args.experiment](args.data, args.output)


if __name__ == "__main__":
    main()
