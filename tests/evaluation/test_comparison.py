import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt

from benchmarks.evaluation import coverage, long_tailed_counts
from psg_blip.data.records import Split, load_split, true_graph
from psg_blip.data.scenes import write_scenes
from psg_blip.evaluation import RecallOptions, Scorer, score_file
from psg_blip.evaluation.bootstrap import Difference, resample_weights, with_interval
from psg_blip.evaluation.comparison import compare
from psg_blip.formats.graphs.writer import encode_graph
from tests.evaluation.random_graphs import KS, SEEN, random_images, scores_of
from tests.helpers import ROOT, WORDS, psg_blip


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """24 test scenes. "weak" lacks an edge of each even image, and lists the images backwards."""
    root = tmp_path_factory.mktemp("compare")
    write_scenes(root, train=2, test=24)
    split = load_split(root / "psg/psg.json", root / "coco", "test")
    lines = {"true": [], "weak": []}
    for index, record in enumerate(split.records):
        graph = true_graph(record, split.vocabulary)
        weak = graph.select_edges(slice(1 - index % 2, None))
        lines["true"].append(encode_graph(graph, record["image_id"], None))
        lines["weak"].insert(0, encode_graph(weak, record["image_id"], None))
    for name, content in lines.items():
        (root / name).mkdir()
        (root / name / "graphs.jsonl").write_bytes(b"".join(content))
    return root, split


def run_compare(root, *arguments):
    data = "--annotations", root / "psg/psg.json", "--image-root", root / "coco"
    psg_blip("compare", root / "weak/graphs.jsonl", root / "true/graphs.jsonl", *data, *arguments)


def test_weights_give_the_scores_of_the_resampled_images():
    images = random_images(6)
    scorer = Scorer(WORDS, options=RecallOptions(KS))
    for image in images:
        scorer.add(*image)
    split = Split(WORDS, [], set(), ROOT, [], training_triplets=SEEN)
    (weights,) = resample_weights(6, 4, seed=0)
    measures = scorer.recalls("single_mask", split, weights) | scorer.quality(weights)
    for index, counts in enumerate(weights.astype(int)):
        scores = scores_of([images[i] for i in np.repeat(np.arange(6), counts)])
        expected = scores["single_mask"] | scores["other_recalls"]["single_mask"]
        expected |= scores["panoptic"]
        for name in ("R@3", "pairR@3", "zR@3", "ngR@3", "PQ", "SQ", "RQ", "PQ_th", "PQ_st"):
            assert measures[name][index] == pytest.approx(expected[name])


def test_the_interval_is_paired_whatever_the_files_order(dataset):
    root, split = dataset
    comparison = compare({name: root / name for name in ("weak", "true")}, split, resamples=2000)
    rows = {(row.protocol, row.measure): row for row in comparison.rows}
    row = rows["single_mask", "R@20"]
    assert row.scores == [score_file(root / "weak", split)["single_mask"]["R@20"], 100]

    gains = [100 / len(r["relations"]) * (1 - i % 2) for i, r in enumerate(split.records)]
    margin = 2.069 * np.std(gains, ddof=1) / np.sqrt(24)  # Student's t, of 23 degrees of freedom
    expected = np.mean(gains) + np.array([0, -margin, margin])
    assert row.differences[0] == pytest.approx(expected, abs=0.05 * margin)
    assert rows["panoptic", "PQ"].differences == [Difference(0, 0, 0)]

    (changes,) = comparison.changes
    best = split.records[np.argmax(gains)]
    assert len(changes.photos) == 12 and changes.photos[0].image_id == best["image_id"]
    assert changes.photos[0].after == changes.photos[0].before + 1 == len(best["relations"])
    per_predicate = score_file(root / "weak", split)["per_predicate"]
    worst = min(per_predicate, key=lambda name: per_predicate[name]["single_mask"]["R@20"])
    assert changes.predicates[0].predicate == worst


def test_too_few_images_give_no_interval():
    assert with_interval(100, np.full(1000, 100), 2) == Difference(100, None, None)


def test_the_interval_covers_95_percent():
    """With many predicates of one image. 500 trials have a standard error of 1 point."""
    covered = coverage(long_tailed_counts(), num_images=100, trials=500, resamples=500)
    assert covered == pytest.approx({"R": 95, "mR": 95}, abs=2.5)


def test_names_stay_text(dataset, tmp_path, capsys):
    root, split = dataset
    names = "=1+1", "<b>*x*|[a](b)\\input{y}_%&"
    run_compare(root, "--names", *names, "--output", tmp_path, "--resamples", 100)
    printed = capsys.readouterr().out
    assert "openpsg" in printed and "single_mask" in printed and names[1] in printed

    html = MarkdownIt().enable("table").render((tmp_path / "comparison.md").read_text())
    assert html.count("<table>") == 3 and ">&lt;b&gt;*x*|[a](b)\\input{y}_%&amp;</th>" in html
    assert not any(tag in html for tag in ("<b>", "<em>", "<a "))
    latex = (tmp_path / "comparison.tex").read_text()
    assert r"{*}x{*}\textbar{}{[}a{]}(b)\textbackslash{}input\{y\}\_\%\&" in latex
    assert r"\input" not in latex and latex.count(r"\begin{tabular}") == 3

    def table(name):
        return list(csv.reader((tmp_path / name).read_text("utf-8-sig").splitlines()))

    header, first, *_ = table("scores.csv")
    assert header[2:4] == ["'=1+1", names[1]] and len(header) == len(first) == 7
    assert float(first[5]) < float(first[4]) == pytest.approx(100 - float(first[2]))
    assert len(table("photos.csv")) == 13


def test_default_names_and_refusals(dataset, tmp_path, capsys):
    root, _ = dataset
    run_compare(root, "--resamples", 100, "--k", 5)
    printed = capsys.readouterr().out
    assert "true - weak" in printed and "R@5" in printed and "R@20" not in printed
    (tmp_path / "notes.txt").write_text("mine")
    for arguments, message in [
        (["--output", tmp_path], "in use"),
        (["--names", "a", "a"], "2 different names"),
        (["--resamples", 1], "from 100"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_compare(root, *arguments)


def test_other_tools_formats_give_our_scores_and_compare(shared, coco200, tmp_path, capsys):
    lines = (shared / "reference/coco200_predictions.jsonl").read_text().splitlines()[:4]
    (tmp_path / "graphs.jsonl").write_text("\n".join(lines))
    content = json.loads(coco200[0].read_text())
    content["test_image_ids"] = [json.loads(line)["image_id"] for line in lines]
    (tmp_path / "psg.json").write_text(json.dumps(content))
    annotations = "--annotations", tmp_path / "psg.json"
    split = load_split(tmp_path / "psg.json", coco200[1], "test")
    ours = score_file(tmp_path / "graphs.jsonl", split)

    for name, protocol, lacks in (
        ("competition", "single_mask", "openpsg"),
        ("sgbench", "openpsg", "single_mask"),
    ):
        options = "--format", name, "--output", tmp_path / name
        psg_blip("export", tmp_path / "graphs.jsonl", *options, *annotations)
        theirs = score_file(tmp_path / name, split)
        assert theirs[protocol] == ours[protocol] and ours[protocol]["R@20"] > 5
        assert theirs["causes"] == {protocol: ours["causes"][protocol]} and lacks not in theirs
        assert theirs.get("panoptic") == (ours["panoptic"] if name == "competition" else None)

    paths = {name: tmp_path / name for name in ("graphs.jsonl", "competition", "sgbench")}
    rows = {(r.protocol, r.measure): r for r in compare(paths, split, resamples=100).rows}
    assert rows["openpsg", "R@20"].differences == [None, Difference(0)]
    assert rows["single_mask", "R@20"].differences == [Difference(0), None]


def test_a_box_model_is_compared_by_boxes(dataset, tmp_path):
    root, split = dataset
    images = []
    for record in split.records:
        truth = true_graph(record, split.vocabulary)
        nodes = zip(truth.labels.tolist(), truth.node_boxes().tolist(), strict=True)
        annotation = [{"category": label, "bbox": box} for label, box in nodes]
        images.append(
            {"id": record["image_id"], "annotation": annotation, "triplets": record["relations"]}
        )
    (tmp_path / "boxes.json").write_text(json.dumps({"version": 1, "images": images}))
    comparison = compare({"masks": root / "true", "boxes": tmp_path / "boxes.json"}, split)
    assert all(result.scorer.options.match_boxes for result in comparison.results)
    assert comparison.rows[0].scores == [100, 100]

    # The annotations' own boxes count, and not those of their masks.
    far = [{"bbox": [0, 0, 1, 1]}]
    records = [r | {"annotations": far * len(r["segments_info"])} for r in split.records]
    assert (
        score_file(tmp_path / "boxes.json", replace(split, records=records))["openpsg"]["R@20"] == 0
    )
