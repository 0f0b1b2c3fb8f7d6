import json

import pytest

from psg_blip import PsgError
from psg_blip.data.annotations import load_split, true_graph
from psg_blip.evaluation import score_file
from psg_blip.graph_file import encode_graph, read_graphs


def test_all_17_scores_equal_the_official_scorers(shared, coco200):
    ours = score_file(shared / "reference/coco200_predictions.jsonl", load_split(*coco200, "test"))
    theirs = json.loads((shared / "reference/coco200_metrics.json").read_text())
    assert (ours["images"], ours["images_listed"]) == (theirs.pop("images"), 101)
    differences = [abs(ours[group][key] - value) for group in theirs for key, value in theirs[group].items()]
    print(f"largest difference: {max(differences):.1e}")
    assert len(differences) == 17 and max(differences) < 1e-6


def test_the_reference_file_is_written_back_as_it_was(shared, coco200):
    path = shared / "reference/coco200_predictions.jsonl"
    _, image_id, graph = next(read_graphs(path, load_split(*coco200, "test").vocabulary))
    theirs = json.loads(path.read_text().splitlines()[0])
    assert json.loads(encode_graph(graph, image_id, theirs["file_name"])) == theirs


@pytest.fixture
def perfect(split):
    return [json.loads(encode_graph(true_graph(r, split.vocabulary), r["image_id"], "")) for r in split.records]


def test_a_missing_image_scores_zero_in_a_file_with_a_bom_and_blank_lines(split, perfect, tmp_path):
    path = tmp_path / "graphs.jsonl"
    path.write_text("\n\n".join(map(json.dumps, perfect[2:])), encoding="utf-8-sig", newline="\r\n")
    scores = score_file(path, split)
    assert (scores["images"], scores["images_missing"]) == (8, 2)
    assert scores["openpsg"]["R@20"] == scores["single_mask"]["R@20"] == 75 and scores["panoptic"]["SQ"] == 100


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
