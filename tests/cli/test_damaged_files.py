"""Seeded damage to each kind of file that we read. It ends in a result or in our own error."""

import copy
import json
import random
from contextlib import suppress

import pytest
import yaml

from psg_blip import PsgError, read_graphs
from psg_blip.config import CONFIGS
from psg_blip.data.annotations import AnnotationFile, decode_json
from psg_blip.data.check import check_dataset, summary
from psg_blip.data.records import load_split, true_graph
from psg_blip.engine.arguments import argument_parser, make_plan
from psg_blip.evaluation import score_file
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.formats.relation_table import read_relation_table
from psg_blip.importing.dataset import import_dataset
from psg_blip.importing.options import ImportOptions
from tests.importing.samples import BOX_FILES, TABLE, coco, instances, workbook, write_box_files

ODD_VALUES = [None, -1, 0, 1, 10**30, 2**31, 0.5, 1e308, "", " ", "é\0", "a" * 300, "../x", True]
ODD_VALUES += [[], {}, [[]], [-1], ["a"], [0, 0, 0], {"a": 1}]
ODD_BYTES = [
    b'"',
    b"\n",
    b"\r",
    b",",
    b";",
    b"\0",
    b"\xff",
    b"\t",
    b"{",
    b"]",
    b"-",
    b"9" * 30,
    b": ",
]


def damaged_bytes(content, rng):
    start = rng.randrange(len(content))
    end = start + rng.choice([0, 1, 5, 40, 10**9])
    return content[:start] + rng.choice([b"", content[start:end] * 2, *ODD_BYTES]) + content[end:]


def damaged_tree(tree, rng):
    """One value somewhere in it is replaced, removed or repeated."""
    tree = node = copy.deepcopy(tree)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85):
            break
        node = node[key]
    draw = rng.random()
    if draw < 0.15:
        del node[key]
    elif draw < 0.25 and isinstance(node, list):
        node.append(node[key])
    else:
        node[key] = rng.choice(ODD_VALUES)
    return tree


def survives(read, path, tree, encode, trials):
    """Both outcomes must occur, or the damage was too mild or too gross to show anything."""
    rng = random.Random(0)
    results = 0
    for trial in range(trials):
        if trial % 3 and not isinstance(tree, str):
            path.write_text(encode(damaged_tree(tree, rng)))
        else:
            path.write_bytes(damaged_bytes(encode(tree).encode(), rng))
        with suppress(PsgError):
            read()
            results += 1
    assert 0 < results < trials


def test_annotation_files(scenes, tmp_path):
    content = json.loads((scenes / "psg/psg.json").read_text())
    content["data"] = content["data"][7:9]
    path = tmp_path / "a.json"

    def read():
        file = decode_json(path, AnnotationFile)
        check_dataset(file, scenes / "coco")
        summary(file)
        split = load_split(path, scenes / "coco", "train")
        str(true_graph(split.records[0], split.vocabulary))

    survives(read, path, content, json.dumps, 400)


def importer(root, *paths):
    def read():
        (root / "out.json").unlink(missing_ok=True)
        import_dataset(paths, ImportOptions(root, root / "out.json", boxes_only=True))
        written = decode_json(root / "out.json", AnnotationFile)
        assert check_dataset(written, root).errors == []

    return read


@pytest.mark.parametrize("kind", ["table", "panoptic", "instances", "workbook"])
def test_coco_files_and_tables(tmp_path, kind):
    content = coco(tmp_path, ["x.png", "y.png"])
    if kind == "instances":
        content = instances(tmp_path)
    labels = tmp_path / "panoptic_all.json"
    labels.write_text(json.dumps(content))
    table = tmp_path / "a.csv"
    table.write_text(TABLE)
    if kind == "table":
        survives(importer(tmp_path, labels, table), table, TABLE, str, 150)
    elif kind == "workbook":
        table = workbook(tmp_path / "a.xlsx", [line.split(",") for line in TABLE.split()])
        clean = table.read_bytes()
        rng = random.Random(0)
        for _ in range(40):
            table.write_bytes(damaged_bytes(clean, rng))
            with suppress(PsgError):
                assert len(read_relation_table(table).rows) == 2
    else:
        survives(importer(tmp_path, labels, table), labels, content, json.dumps, 200)


@pytest.mark.parametrize("name", BOX_FILES)
def test_relations_on_boxes(tmp_path, name):
    path = write_box_files(tmp_path) / name
    content = BOX_FILES[name]
    encode = str if isinstance(content, str) else json.dumps
    survives(importer(tmp_path, path), path, content, encode, 80)


def test_graphs_files(split, tmp_path):
    record = split.records[0]
    split.records = [record]
    line = json.loads(encode_graph(true_graph(record, split.vocabulary), record["image_id"], "a"))
    line["unmerged"] = {"nodes": line["nodes"][:2], "edges": []}
    path = tmp_path / "graphs.jsonl"

    def read():
        for entry in read_graphs(path):
            str(entry.graph)
        score_file(path, split)

    survives(read, path, line, json.dumps, 500)


def test_configs(tmp_path):
    content = yaml.safe_load((CONFIGS / "demo.yaml").read_text())
    content["_BASE_"] = str(CONFIGS / content["_BASE_"])
    args = argument_parser().parse_args(["--config-file", str(tmp_path / "a.yaml")])
    content["OUTPUT_DIR"] = str(tmp_path)
    survives(lambda: make_plan(args), tmp_path / "a.yaml", content, yaml.safe_dump, 200)
