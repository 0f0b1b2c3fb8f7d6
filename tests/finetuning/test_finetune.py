import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from psg_blip import Predictor
from psg_blip.checkpoint import Weights, save_checkpoint
from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.data.records import load_split, true_graph
from psg_blip.data.scenes import write_scenes
from psg_blip.data.trained_on import TrainedOn
from psg_blip.finetuning import class_training, finetune, run
from psg_blip.finetuning.relation_training import Recipe
from psg_blip.finetuning.splits import load_splits
from psg_blip.finetuning.transfer import transfer
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError
from tests.helpers import psg_blip, small_model

SMALL = "MODEL.CONTEXT_CRF.DIM 32 MODEL.CONTEXT_CRF.RANK 32 MODEL.CONTEXT_CRF.MEMBERS 1"
QUICK = Recipe(batch_size=8, learning_rate=0.02, ema_decay=0.5, patience=1, min_improvement=0.1)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """The annotation file and the image root of 24 training and 3 test scenes."""
    root = tmp_path_factory.mktemp("dataset")
    write_scenes(root, train=24, test=3)
    return root / "psg/psg.json", root / "coco"


@pytest.fixture(scope="module")
def start(dataset, glove, tmp_path_factory):
    """A small model with random weights, which knows one class and two predicates."""
    split = load_split(*dataset, "train")
    vocabulary = Vocabulary(("disc",), (), split.vocabulary.predicates[1::-1])
    options = ["MODEL.META_ARCHITECTURE", "ContextCRF", "MODEL.LABELS.VECTORS", glove]
    torch.manual_seed(0)
    cfg, model = small_model(*options, *SMALL.split(), vocabulary=vocabulary)
    model.read_labels(split.records)
    model.loss.counts += 1
    path = tmp_path_factory.mktemp("start") / "start.pth"
    save_checkpoint(path, model, cfg)
    return path


@pytest.fixture(scope="module")
def tuned(dataset, start, colour_networks, tmp_path_factory):
    """The output folder of a fine-tuning, and its report."""
    output = tmp_path_factory.mktemp("tuned")
    return output, finetune(*dataset, output, weights=start, device="cpu", recipe=QUICK)


def edited(dataset, folder, **changes):
    path = folder / "edited.json"
    path.write_text(json.dumps(json.loads(dataset[0].read_text()) | changes))
    return path, dataset[1]


def test_it_learns_new_classes_and_relations_and_beats_the_baselines(tuned):
    _, report = tuned
    for mode in ("sgdet", "predcls"):
        recalls = {name: row["R@20"] for name, row in report[mode]["scores"].items()}
        assert recalls["fine-tuned"] > max(recalls["untuned"], recalls["frequency prior"], 40)
    counts = report["sgdet"]["new_classes"].values()
    assert sum(row["correct"] for row in counts) > 0.7 * sum(row["true"] for row in counts)


def test_evaluate_gives_its_scores_again_also_once_it_is_packed(tuned, dataset, tmp_path):
    output, report = tuned
    psg_blip("pack", output / "model_final.pth", "--output", tmp_path / "packed")
    data = "--annotations", dataset[0], "--image-root", dataset[1]
    psg_blip("evaluate", *data, "--weights", tmp_path / "packed", "--output", tmp_path / "scored")
    scores = json.loads((tmp_path / "scored/metrics.json").read_text())
    expected = report["sgdet"]["scores"]["fine-tuned"]
    assert scores["single_mask"]["R@20"] == pytest.approx(expected["R@20"])
    assert scores["panoptic"]["PQ"] == pytest.approx(expected["PQ"], abs=0.1)


def test_the_trainer_scores_it(tuned, dataset, tmp_path):
    output, report = tuned
    data = "--annotations", dataset[0], "--image-root", dataset[1]
    options = "MODEL.WEIGHTS", output / "model_final.pth", "OUTPUT_DIR", tmp_path
    psg_blip("train", "--eval-only", "--config-file", "small/context_crf.yaml", *data, *options)
    path = tmp_path / "metrics_own_test.json"
    expected = report["predcls"]["scores"]["fine-tuned"]["R@20"]
    assert json.loads(path.read_text())["single_mask"]["R@20"] == pytest.approx(expected)


def test_it_names_given_masks_in_the_datasets_words(tuned, dataset):
    split = load_split(*dataset, "test")
    truth = true_graph(split.records[0], split.vocabulary)
    masks = np.array([truth.masks.dense(node) for node in range(len(truth.labels))])
    graph = Predictor(tuned[0] / "model_final.pth", "cpu")(split.records[0]["file_name"], masks)
    assert graph.vocabulary == split.vocabulary
    assert graph.labels.tolist() == truth.labels.tolist()


def test_it_records_its_photos_and_a_second_fine_tuning_validates_on_others(
    tuned, dataset, tmp_path, capsys, monkeypatch
):
    output, report = tuned
    first = output / "model_final.pth"
    records = load_split(*dataset, "train").records
    trained_on = Weights(str(first)).trained_on
    unseen = [record["image_id"] for record in records if not trained_on.count_in([record])]
    assert unseen == report["validation_image_ids"]
    assert len(unseen) == 5

    monkeypatch.setattr(run, "Recipe", lambda: replace(QUICK, min_improvement=0.9))
    data = "--annotations", dataset[0], "--image-root", dataset[1], "--val-photos", 12
    psg_blip("finetune", *data, "--weights", first, "--segmenter", "none", "--output", tmp_path)
    second = json.loads((tmp_path / "finetune.json").read_text())
    assert second["validation_image_ids"] == unseen
    assert second["predcls"]["scores"]["untuned"] == report["predcls"]["scores"]["fine-tuned"]
    assert "frequency prior" in capsys.readouterr().out
    classifiers = [
        Weights(str(path)).state["patch_classifier.weight"]
        for path in (first, tmp_path / "model_final.pth")
    ]
    assert torch.equal(*classifiers)

    with pytest.raises(PsgError, match="trained on 1 of the test images"):
        seen_id = next(record["image_id"] for record in records if record["image_id"] not in unseen)
        finetune(
            *edited(dataset, tmp_path, test_image_ids=[seen_id]), tmp_path / "a", weights=first
        )


def test_a_stopped_run_goes_on_from_its_features_to_the_same_model(
    tuned, dataset, start, colour_networks, tmp_path
):
    output, report = tuned
    shutil.copytree(output, tmp_path / "run")
    with pytest.raises(PsgError, match="is in use"):
        finetune(*dataset, tmp_path / "run", weights=start)

    (tmp_path / "run/model_final.pth").unlink()
    min((tmp_path / "run/features").glob("*.patches.*")).write_bytes(b"cut short")
    colour_networks.calls = 0
    assert finetune(*dataset, tmp_path / "run", weights=start, device="cpu", recipe=QUICK) == report
    assert colour_networks.calls == 1


def test_records_of_boxes_alone_train_it_and_validation_stands_in_for_a_test_set(
    dataset, start, tmp_path
):
    no_files = {"file_name": "", "pan_seg_file_name": ""}
    records = [record | no_files for record in json.loads(dataset[0].read_text())["data"]]
    boxes = edited(dataset, tmp_path, data=records, test_image_ids=[])
    recipe = replace(QUICK, min_improvement=0.9)
    report = finetune(*boxes, tmp_path / "out", weights=start, device="cpu", recipe=recipe)
    assert "sgdet" not in report
    assert (report["scored_on"], report["predcls"]["images"]) == ("validation", 5)


def test_mistakes_are_named_before_anything_is_written(dataset, start, tmp_path):
    annotations, root = dataset
    mistakes = [
        ("has no class 'unicorn'", root, {"relearn": ["unicorn"]}),
        ("each need at least one", root, {"val_photos": 24}),
        ("only the default segmenter", root, {"segmenter": "mask2former.pkl"}),
        ("no file at .* Check --image-root", tmp_path, {}),
    ]
    for message, image_root, options in mistakes:
        with pytest.raises(PsgError, match=message):
            finetune(annotations, image_root, tmp_path / "out", weights=start, **options)
    assert not (tmp_path / "out").exists()


def test_no_photo_is_in_two_splits(dataset, tmp_path):
    content = json.loads(dataset[0].read_text())
    copies = [record | {"image_id": f"copy {record['image_id']}"} for record in content["data"]]
    splits = load_splits(*edited(dataset, tmp_path, data=content["data"] + copies), 4, TrainedOn())
    photos = [{record["file_name"] for record in split.records} for split in vars(splits).values()]
    assert [len(names) for names in photos] == [20, 4, 3]
    assert len(set.union(*photos)) == 27


def test_a_predicate_keeps_its_weights_wherever_it_now_stands(dataset, start):
    checkpoint = LoadedCheckpoint(start, "cpu")
    source = checkpoint.build()
    first, second = source.vocabulary.predicates
    vocabulary = Vocabulary(("square", "circle"), (), (second.upper(), first, f"{first} {first}"))
    model, _ = transfer(source, checkpoint.cfg, vocabulary)
    assert torch.equal(model.heads[0].weight, source.heads[0].weight[[1, 0, 0]])
    assert model.heads[0].bias[2] < model.heads[0].bias[1] == source.heads[0].bias[0]
    torch.testing.assert_close(model.labels.vectors[1], source.labels.vectors[0])  # a disc


def test_the_photos_of_a_rare_class_are_chosen_first(monkeypatch):
    monkeypatch.setattr(class_training, "MAX_PHOTOS", 3)
    records = [
        {"index": index, "segments_info": [{"category_id": label}]}
        for index, label in enumerate([0, 1, 1, 1, 2])
    ]
    chosen = class_training.choose_photos(records, is_new=np.array([False, True, True]))
    assert [record["index"] for record in chosen] == [1, 4, 2]
