import json

import pytest

from psg_blip import PsgError
from psg_blip.data.records import load_split, true_graph
from psg_blip.evaluation import score_file
from psg_blip.formats.graphs.reader import read_graphs
from psg_blip.formats.graphs.writer import encode_graph
from tests.helpers import python


def test_all_17_scores_equal_the_official_scorers(shared, coco200):
    ours = score_file(shared / "reference/coco200_predictions.jsonl", load_split(*coco200, "test"))
    theirs = json.loads((shared / "reference/coco200_metrics.json").read_text())
    assert (ours["images"], ours["images_listed"]) == (theirs.pop("images"), 101)
    differences = [
        abs(ours[group][key] - value) for group in theirs for key, value in theirs[group].items()
    ]
    print(f"largest difference: {max(differences):.1e}")
    assert len(differences) == 17 and max(differences) < 1e-6


def test_the_reference_file_is_written_back_as_it_was(shared, coco200):
    path = shared / "reference/coco200_predictions.jsonl"
    _, image_id, _, graph = next(read_graphs(path, load_split(*coco200, "test").vocabulary))
    theirs = json.loads(path.read_text().splitlines()[0])
    assert json.loads(encode_graph(graph, image_id, theirs["file_name"])) == theirs


@pytest.fixture
def perfect(split):
    return [
        json.loads(encode_graph(true_graph(r, split.vocabulary), r["image_id"], ""))
        for r in split.records
    ]


def test_a_missing_image_scores_zero_in_a_file_with_a_bom_and_blank_lines(split, perfect, tmp_path):
    path = tmp_path / "graphs.jsonl"
    path.write_text("\n\n".join(map(json.dumps, perfect[2:])), encoding="utf-8-sig", newline="\r\n")
    scores = score_file(path, split)
    assert (scores["images"], scores["images_missing"]) == (8, 2)
    assert (
        scores["openpsg"]["R@20"] == scores["single_mask"]["R@20"] == 75
        and scores["panoptic"]["SQ"] == 100
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda line: line.update(version=2), "format version 2"),
        (lambda line: line.update(image_id="other"), "'other' is not among"),
        (lambda line: line.update(image_id="train0"), "an earlier line"),
        (lambda line: line.update(height=64), "mask of size"),
        (lambda line: line.update(height=64, nodes=[], edges=[]), "height and width"),
        (lambda line: line["nodes"].append(line["nodes"][0]), "overlap"),
        (lambda line: line["nodes"][1]["mask"].update(counts="55"), r"nodes\[1\].* 10 pixels"),
        (lambda line: line["nodes"][1]["mask"].update(counts="é"), "malformed mask"),
        (lambda line: line["nodes"][1].update(label="zebra"), "another vocabulary"),
        (lambda line: line["nodes"][1]["mask"].update(counts="505"), "negative or empty"),
        (lambda line: line["nodes"][1].update(score="high"), r"Expected `float"),
        (lambda line: line.update(height=10**5, width=10**5), "limit of 120 megapixels"),
        (lambda line: line.update(nodes=line["nodes"] * 400), "length <= 2000"),
        (
            lambda line: line.update(vocabulary={"things": [], "stuff": [], "predicates": []}),
            "another vocabulary",
        ),
        (lambda line: line["edges"][0].update(score=0.5), r"edges\[1\] scores more"),
        (lambda line: line["edges"][0].update(object=50), "names node 50"),
        (lambda line: line["edges"][0].update(predicate_id=8), "vocabulary has 8"),
        (lambda line: line["edges"][0].update(subject=-1), r"edges\[0\].subject"),
    ],
)
def test_a_bad_line_is_named(split, perfect, tmp_path, spoil, message):
    spoil(perfect[1])
    (tmp_path / "graphs.jsonl").write_text("\n".join(map(json.dumps, perfect)))
    with pytest.raises(PsgError, match=f"graphs.jsonl, line 2: .*{message}"):
        score_file(tmp_path / "graphs.jsonl", split)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (b'{"version": 1, "image_id": "tr', "truncated"),
        (b"\xff\xfe", "not UTF-8"),
        (b'{"a":' + b"[" * 10**6, ""),
    ],
    ids=["cut", "binary", "deep"],
)
def test_a_last_line_that_is_not_json(split, perfect, tmp_path, ending, message):
    (tmp_path / "graphs.jsonl").write_bytes(json.dumps(perfect[0]).encode() + b"\n" + ending)
    with pytest.raises(PsgError, match=f"line 2: .*{message}"):
        score_file(tmp_path / "graphs.jsonl", split)


def test_an_empty_file_gives_no_score(split, tmp_path):
    (tmp_path / "graphs.jsonl").touch()
    with pytest.raises(PsgError, match="no graph for any image"):
        score_file(tmp_path / "graphs.jsonl", split)


def test_the_png_of_another_image_gives_no_score(split, perfect, tmp_path):
    for segment in split.records[0]["segments_info"]:
        segment["id"] += 1000
    (tmp_path / "graphs.jsonl").write_text(json.dumps(perfect[0]))
    with pytest.raises(PsgError, match="has none of the segment ids of image_id 'train0'"):
        score_file(tmp_path / "graphs.jsonl", split)


CAPPED = """
import re, resource, sys
from psg_blip.cli import main
used = 1024 * int(re.findall(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[0])
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))
for predictions, annotations in (sys.argv[1:3], sys.argv[2:0:-1]):
    try:
        main(["score", predictions, "--annotations", annotations, "--image-root", "."])
    except SystemExit as error:
        print(error)
"""


def test_files_past_the_limits_are_refused_under_a_cap_on_memory(scenes, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**33)
    first, second = python(
        "-c", CAPPED, tmp_path / "huge", scenes / "psg/psg.json"
    ).stdout.splitlines()
    assert "line 1: a graph is over the limit of 64 MiB" in first and "limit of 4 GiB" in second
