import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from psg_blip import Predictor
from psg_blip.formats.box_graph import BoxGraph
from psg_blip.ready_made import public_data
from psg_blip.ready_made.matching import sayable_triplets, triplet_recall
from psg_blip.ready_made.rebuild import rebuild
from psg_blip.ready_made.scenes import translate
from psg_blip.ready_made.translation import CLASS_IDS, OPENPSG
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap

STREET = BoxGraph(
    "a.jpg",
    100,
    100,
    names=["person", "horse", "hat", "tree", "trees", "sky"],
    boxes=[
        (40, 20, 60, 60),
        (20, 60, 80, 90),
        (45, 20, 55, 25),
        (0, 30, 10, 60),
        (85, 20, 100, 50),
        (0, 0, 100, 20),
    ],
    relations=[(0, 1, "on"), (0, 2, "wear"), (3, 1, "behind"), (4, 5, "under"), (3, 4, "near")],
)


def test_translation_turns_relations_round_joins_stuff_and_drops_the_rest():
    scene = translate(STREET, "vrd", np.random.default_rng(0))
    names = [OPENPSG.classes[label].split("-")[0] for label in scene.labels]
    assert names == ["person", "horse", "tree", "sky"]
    assert scene.boxes[2].tolist() == [0, 20, 100, 60]
    assert [f"{names[s]} {OPENPSG.predicates[p]} {names[o]}" for s, o, p in scene.relations] == [
        "person riding horse",
        "horse in front of tree",
        "sky over tree",
    ]


def test_recall_of_a_photos_triplets_on_paper():
    pixels = np.zeros((100, 100), np.int32)
    pixels[20:60, 40:60] = 1
    pixels[60:90, 20:80] = 2
    pixels[99, 99] = 3  # stuff matches wherever it is
    labels = [CLASS_IDS[name] for name in ("person", "horse", "tree")]
    edges = [(0, 1, "sitting on"), (2, 1, "in front of"), (1, 2, "in front of")]
    edges = [(s, o, OPENPSG.predicates.index(name)) for s, o, name in edges]
    graph = SceneGraph(OPENPSG, labels, IdMap(pixels, np.arange(1, 4)), edges)

    assert len(sayable_triplets(STREET)) == 4  # all but the hat's
    assert triplet_recall(STREET, graph, top_k=2) == (1 / 4, 3 / 4)
    assert triplet_recall(STREET, graph, top_k=3) == (2 / 4, 3 / 4)


def test_the_vocabulary_is_openpsgs(coco200):
    file = json.loads(coco200[0].read_text())
    assert list(OPENPSG.predicates) == file["predicate_classes"]
    assert list(OPENPSG.classes) == file["thing_classes"] + file["stuff_classes"]


def test_no_test_photo_or_its_labels_is_trained_on(shared):
    data = shared / "data"
    trained_on = {
        Path(graph.photo).stem.split("_")[0]
        for file in ("psg.json", "graphs.json")
        for graph in public_data.vrd_training_graphs(data, file)
    }
    vrd = json.loads((data / "vrd/psg/psg.json").read_text())
    tested = {
        Path(image["file_name"]).stem.split("_")[0]
        for image in vrd["data"]
        if image["image_id"] in vrd["test_image_ids"]
    }
    assert len(trained_on) > 4000 and len(tested) == 200 and trained_on.isdisjoint(tested)

    vcoco = public_data.read_action_graphs(data / "boxes")["vcoco"]
    with (data / "coco200/photo_licences.tsv").open() as file:
        rows = [" ".join(row) for row in csv.reader(file, delimiter="\t")]
    validation = "\n".join(row for row in rows if "val2017" in row)
    assert len(vcoco) > 4000 and validation
    assert not any(Path(graph.photo).stem[-12:] in validation for graph in vcoco)


@pytest.mark.soak
def test_a_rebuild_from_a_few_photos_gives_weights_that_load(shared, tmp_path, monkeypatch):
    graphs = public_data.vrd_training_graphs
    records = public_data.coco_training_records
    monkeypatch.setattr(public_data, "vrd_training_graphs", lambda *where: graphs(*where)[:4])
    monkeypatch.setattr(public_data, "coco_training_records", lambda data: records(data)[:4])
    device = torch.device("cpu")
    weights = rebuild(shared / "data", tmp_path / "out", device, ["SOLVER.MAX_ITER", "20"])

    predictor = Predictor(weights / "relations", "cpu", threshold=0)
    graph = predictor(records(shared / "data")[0]["file_name"])
    assert graph.vocabulary == OPENPSG and len(graph.edges)
    assert (weights / "stuff_head.safetensors").stat().st_size > 10**6
