"""Other models' results: our exports read back, and files as the other tools write them."""

import io
import json
import pickle
import struct
from zipfile import ZipFile

import numpy as np
import PIL.Image
import pytest
import sgbench.file
import sgbench.io
import tifffile

from psg_blip import PsgError, SceneGraph
from psg_blip.data.records import load_split, true_graph
from psg_blip.evaluation import Scorer
from psg_blip.formats.export import ExportOptions, export
from psg_blip.formats.results import read_results
from psg_blip.utils.boxes import box_ious


def scores_of(path, split):
    graphs = {entry.image_id: entry.graph for entry in read_results(path, split)}
    scorer = Scorer(split.vocabulary)
    for record in split.records:
        truth = true_graph(record, split.vocabulary)
        empty = SceneGraph.empty(split.vocabulary, truth.masks.size)
        scorer.add(graphs.get(record["image_id"], empty), truth)
    return scorer.scores(split)


@pytest.mark.parametrize(
    ("name", "only_with_relations", "kept"),
    [
        ("competition", False, ["single_mask", "panoptic"]),
        ("competition", True, ["single_mask", "panoptic"]),
        ("sgbench", False, ["openpsg"]),
    ],
)
def test_an_export_gives_our_scores(
    predictions, coco200, tmp_path, name, only_with_relations, kept
):
    lines = predictions.read_text().splitlines()
    predictions.write_text("\n".join(lines[:6]))
    split = load_split(*coco200, "test", first_images=8)
    export(predictions, name, tmp_path / "out", coco200[0], ExportOptions(only_with_relations))
    results = read_results(tmp_path / "out", split)
    assert results.protocols == (kept[0],)
    assert results.has_panoptic == ("panoptic" in kept)

    expected = scores_of(predictions, split)
    found = scores_of(tmp_path / "out", split)
    assert expected[kept[0]]["R@100"] > 1
    for group in kept:
        assert found[group] == expected[group]


def write_competition(folder, split, spoil=lambda results: None):
    """The truth, as OpenPSG's script writes it: colours for ids, and labels from 1."""
    (folder / "panseg").mkdir(parents=True)
    results = []
    for index, record in enumerate(split.records):
        truth = true_graph(record, split.vocabulary)
        colours = np.random.default_rng(index).integers(1, 255, (len(truth.labels) + 1, 3))
        picture = colours[truth.masks.paint()].astype(np.uint8)
        PIL.Image.fromarray(picture).save(folder / f"panseg/{index}.png")
        ids = colours[1:] @ [1, 256, 65536]
        segments = [
            {"category_id": int(label) + 1, "id": int(segment_id)}
            for label, segment_id in zip(truth.labels, ids, strict=True)
        ]
        results.append(
            {
                "relations": (truth.edges + (0, 0, 1)).tolist(),
                "segments_info": segments,
                "pan_seg_file_name": f"{index}.png",
            }
        )
    spoil(results)
    (folder / "relation.json").write_text(json.dumps(results), encoding="utf-8-sig")


def test_the_truth_in_the_competitions_format_scores_100(split, tmp_path):
    write_competition(tmp_path / "submission", split)
    for path in (tmp_path, tmp_path / "submission", tmp_path / "submission/relation.json"):
        scores = scores_of(path, split)
        assert scores["single_mask"]["R@20"] == scores["panoptic"]["PQ"] == 100


def test_copies_of_a_segment_count_only_under_the_papers_protocol(split, tmp_path):
    def guess_twice(results):
        """A wrong predicate on each true pair, then the right one on a copy of its subject."""
        for result in results:
            count = len(result["segments_info"])
            result["segments_info"] *= 2
            result["segments_info"].append({"id": 5, "category_id": 1})  # it has no pixel
            wrong = [[s, o, p % 8 + 1] for s, o, p in result["relations"]]
            result["relations"] = wrong + [[s + count, o, p] for s, o, p in result["relations"]]

    write_competition(tmp_path, split, guess_twice)
    scores = scores_of(tmp_path, split)
    assert scores["openpsg"]["R@20"] == scores["panoptic"]["PQ"] == 100
    assert scores["single_mask"]["R@20"] == 0


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda r: r.pop(), "has 7 entries, but the split has 8 images"),
        (lambda r: r[1]["relations"].append([0, 1, 0]), "entry 1 .*predicate 0.*counted from 1"),
        (lambda r: r[1]["relations"].append([0, 50, 1]), "entry 1 .*segment 50"),
        (lambda r: r[1]["relations"].append([0, 1]), r"entry 1 .*relations\["),
        (lambda r: r[1]["segments_info"][0].update(category_id=10), "'train1'.*class 10"),
        (lambda r: r[1].update(segments_info=r[1]["segments_info"] * 400), "limit of 2000"),
        (lambda r: r[1].update(pan_seg_file_name="none.png"), "none.png: no such file"),
        (lambda r: r[1].update(pan_seg_file_name="../small.png"), "is not in panseg/"),
    ],
)
def test_a_fault_in_the_competitions_file_is_named(split, tmp_path, spoil, message):
    write_competition(tmp_path, split, spoil)
    with pytest.raises(PsgError, match=message):
        list(read_results(tmp_path, split))


def test_a_png_of_another_size_is_refused(split, tmp_path):
    write_competition(tmp_path, split)
    PIL.Image.new("RGB", (64, 32)).save(tmp_path / "panseg/2.png")
    with pytest.raises(PsgError, match="2.png is 64×32, but the image is 128×128"):
        list(read_results(tmp_path, split))


def noisy_model(split):
    """For each image: overlapping masks, labels, and 60 triplets of which some repeat."""
    rng = np.random.default_rng(0)
    for record in split.records:
        truth = true_graph(record, split.vocabulary)
        count = len(truth.labels)
        nodes = np.tile(np.arange(count), 2)
        masks = np.array([np.roll(truth.masks.dense(n), rng.integers(8), axis=1) for n in nodes])
        right = np.tile(truth.edges, (5, 1))
        right[:, :2] += count * rng.integers(2, size=(len(right), 2))
        wrong = rng.integers((len(nodes), len(nodes), 8), size=(90, 3))
        triplets = rng.permutation(np.concatenate([right, wrong, wrong[:30], wrong[:30]]))
        yield record["image_id"], masks, truth.labels[nodes].tolist(), triplets.tolist()


def box_of(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min() + 0.25, rows.min() + 0.25, columns.max() + 0.75, rows.max() + 0.75]


def write_sgbench(path, models, spoil=lambda content, files: None):
    """With sgbench's own writer of TIFF files."""
    content = {"version": 1, "images": []}
    files = {}
    for image_id, masks, labels, triplets in models:
        tiff = io.BytesIO()
        sgbench.io.write_layered_seg_mask(masks, tiff)
        files[f"{image_id}.tiff"] = tiff.getvalue()
        content["images"].append(
            {
                "id": image_id,
                "seg_filename": f"{image_id}.tiff",
                "annotation": [{"category": label, "bbox": [0, 0, 1, 1]} for label in labels],
                "triplets": triplets,
            }
        )
    spoil(content, files)
    with ZipFile(path, "w") as archive:
        archive.writestr("triplets.json", json.dumps(content))
        for name, data in files.items():
            archive.writestr(name, data)


@pytest.fixture
def test_split(scenes):
    return load_split(scenes / "psg/psg.json", scenes / "coco", "test")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_another_models_zip_scores_as_in_sgbench(scenes, test_split, tmp_path):
    write_sgbench(tmp_path / "a.zip", noisy_model(test_split))
    theirs = sgbench.file.evaluate(scenes / "psg/psg.json", tmp_path / "a.zip", scenes / "coco")
    ours = scores_of(tmp_path / "a.zip", test_split)["openpsg"]
    assert 0 < ours["R@20"] < ours["R@100"]
    for k in ("R@20", "R@50", "R@100"):
        assert ours[k] == pytest.approx(100 * theirs[k])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_few_layers_that_tifffile_may_take_for_colours(test_split, tmp_path, count):
    image_id, masks, labels, _ = next(noisy_model(test_split))

    def as_the_readme_shows(content, files):
        content["images"][0].update(annotation=[], categories=labels[:count])

    model = (image_id, masks[:count], labels[:count], [])
    write_sgbench(tmp_path / "a.zip", [model], as_the_readme_shows)
    (entry,) = read_results(tmp_path / "a.zip", test_split)
    graph = entry.graph.unmerged
    assert graph.labels.tolist() == labels[:count]
    assert np.array_equal([graph.masks.dense(node) for node in range(count)], masks[:count])


def test_a_box_models_file_keeps_its_exact_boxes(test_split, tmp_path):
    image_id, masks, labels, triplets = next(noisy_model(test_split))
    boxes = [box_of(mask) for mask in masks] + [[-9, -9, 300, 300], [5, 5, 5, 9]]
    image = {"id": image_id, "bboxes": boxes, "categories": [*labels, 0, 0], "triplets": triplets}
    (tmp_path / "a.json").write_text(json.dumps({"version": 1, "images": [image]}, indent=1))
    results = read_results(tmp_path / "a.json", test_split)
    (entry,) = results
    graph = entry.graph.unmerged
    assert not results.has_masks
    assert graph.node_boxes().tolist() == boxes
    assert graph.select_nodes([2]).node_boxes().tolist() == [boxes[2]]
    assert graph.masks.areas()[-2:].tolist() == [128 * 128, 0]
    assert box_ious(graph.masks.boxes(), graph.boxes).diagonal()[:-2].min() > 0.8

    boxes[0] = [50, 50, 10, 10]
    (tmp_path / "a.json").write_text(json.dumps({"version": 1, "images": [image]}))
    with pytest.raises(PsgError, match="is not left, top, right, bottom"):
        list(read_results(tmp_path / "a.json", test_split))


def tiff_of(shape):
    tiff = io.BytesIO()
    tifffile.imwrite(tiff, np.zeros(shape, np.uint8), compression="zlib", photometric="minisblack")
    return tiff.getvalue()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c, f: c.update(version=2), "format version 2"),
        (lambda c, f: c["images"][0].update(id="other"), "'other' is not among the images"),
        (lambda c, f: c["images"].append(c["images"][0]), "an earlier entry has id 'test0'"),
        (lambda c, f: c["images"][0].update(triplets=[[0, 1, 8]]), "'test0'.*predicate 8"),
        (lambda c, f: c["images"][0].update(triplets=[[-1, 1, 0]]), r"images\[0\].*triplets"),
        (lambda c, f: c["images"][0].pop("seg_filename"), "no seg_filename"),
        (lambda c, f: f.clear(), "the ZIP file has no test0.tiff"),
        (lambda c, f: f.update({"test0.tiff": b"text"}), "cannot read test0.tiff as a TIFF"),
        (lambda c, f: f.update({"test0.tiff": f["test0.tiff"][:-20]}), "test0.tiff"),
        (lambda c, f: f.update({"test0.tiff": tiff_of((2, 128, 128))}), "has 2 layers for"),
        (lambda c, f: f.update({"test0.tiff": tiff_of((2, 30, 40))}), "is 40×30, but the image"),
    ],
)
def test_a_fault_in_sgbenchs_zip_is_named(test_split, tmp_path, spoil, message):
    write_sgbench(tmp_path / "a.zip", [next(noisy_model(test_split))], spoil)
    with pytest.raises(PsgError, match=f"a.zip.*{message}"):
        list(read_results(tmp_path / "a.zip", test_split))


def test_a_zip_that_is_cut_changed_or_too_large_is_refused(test_split, tmp_path):
    path = tmp_path / "a.zip"
    write_sgbench(path, [next(noisy_model(test_split))])
    whole = path.read_bytes()
    size_at = whole.index(b"PK\x01\x02") + 24  # the first member's size, in the ZIP's directory
    too_large = whole[:size_at] + struct.pack("<I", 2**31) + whole[size_at + 4 :]
    for content, message in [
        (whole[:-50], "not a whole ZIP file"),
        (whole.replace(b'"version": 1', b'"version": 3'), "cannot unpack triplets.json"),
        (too_large, "triplets.json is over the limit of 1 GiB"),
    ]:
        path.write_bytes(content)
        with pytest.raises(PsgError, match=message):
            list(read_results(path, test_split))


def test_files_of_no_known_format_are_refused(test_split, tmp_path):
    with pytest.raises(PsgError, match="has neither graphs.jsonl nor relation.json"):
        read_results(tmp_path, test_split)
    (tmp_path / "results.pkl").write_bytes(pickle.dumps([np.zeros(3)]))
    with pytest.raises(PsgError, match="is a pickle, which is never loaded"):
        read_results(tmp_path / "results.pkl", test_split)
    with ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("submission/relation.json", "[]")
    with pytest.raises(PsgError, match="unpack it, and give its folder"):
        list(read_results(tmp_path / "a.zip", test_split))
