"""Label Studio, there and back.

Label Studio 1.23.2 wrote the two JSON files in this folder, after a script had worked its editor in
Chromium with the mouse.

corrected.json is for our export of `drawn.py`'s graphs. The first task was submitted as it was,
and the third was not opened. The second got the corrections that its test lists.

uploaded.json is from a project with Label Studio's usual tags, to which the first photo was
uploaded. A rectangle was drawn around the square, a polygon around the triangle above it, a stroke
on the large circle and a key point. Another rectangle was turned by 90° about its centre.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest

from psg_blip import PsgError
from psg_blip.data.photos import read_photo
from psg_blip.data.records import load_split, true_graph
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.formats.label_file import LabelFile
from psg_blip.formats.label_studio import LABEL_STUDIO, brush
from psg_blip.structures.masks import RunLengths
from tests.formats.label_studio.drawn import NAMES, write_photos
from tests.helpers import psg_blip

HERE = Path(__file__).parent
EXPORT = ("export", "graphs.jsonl", "--format", "label-studio", "--output", "tasks")


@pytest.fixture
def graphs(tmp_path, monkeypatch):
    """The predictions for the three photos, which are written in the working folder."""
    monkeypatch.chdir(tmp_path)
    return list(write_photos(tmp_path).values())


def load(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read(tasks):
    Path("export.json").write_text(json.dumps(tasks))
    file = LabelFile(Path("export.json"))
    assert LABEL_STUDIO.recognises(file)
    return LABEL_STUDIO.read(file)


def dense(labelled):
    return RunLengths([labelled.mask], (128, 256)).dense(0)


def test_the_export_is_what_label_studio_took_and_showed(graphs, capsys):
    psg_blip(*EXPORT)
    assert f"DOCUMENT_ROOT={Path('tasks').resolve()}" in capsys.readouterr().out
    tasks = load("tasks/tasks.json")
    for ours, theirs in zip(tasks, load(HERE / "corrected.json"), strict=False):
        assert ours["data"] == theirs["data"]
        shown = theirs["annotations"][0]["prediction"]
        assert ours["predictions"][0]["result"] == shown["result"]

    # Each photo is upright, and is a file that a browser can show, though two have one name.
    for task, name in zip(tasks, NAMES, strict=True):
        (path,) = parse_qs(urlsplit(task["data"]["image"]).query)["d"]
        with PIL.Image.open(Path("tasks", path)) as copy:
            assert copy.format == "JPEG"
            assert np.abs(np.asarray(copy, float) - read_photo(name)).mean() < 5


def test_the_config_offers_the_predicted_names_and_more(graphs):
    markup = '<b a="1">café & co</b>'
    psg_blip(*EXPORT, "--classes", markup, "--predicates", "near", "--top-k", 2)
    config = ElementTree.parse("tasks/config.xml")
    predicted = {name for graph in graphs for name in graph.class_names()}
    assert {tag.get("value") for tag in config.iter("Label")} == predicted | {markup}
    assert {"near", "behind", "on"} < {tag.get("value") for tag in config.iter("Relation")}
    results = load("tasks/tasks.json")[0]["predictions"][0]["result"]
    assert [r["labels"] for r in results if r["type"] == "relation"] == [["beside"], ["on"]]


def test_a_failed_export_says_why_and_leaves_nothing(graphs):
    with pytest.raises(SystemExit, match="line 1: there is no photo at .* --image-root"):
        psg_blip(*EXPORT, "--image-root", "elsewhere")
    with pytest.raises(SystemExit, match=r"cannot show the name '\$5 note'"):
        psg_blip(*EXPORT, "--classes", "$5 note")
    with pytest.raises(SystemExit, match="go with --format label-studio"):
        psg_blip(*EXPORT, "--format", "coco", "--top-k", 0)
    PIL.Image.new("RGB", (8, 8)).save(NAMES[2])
    with pytest.raises(SystemExit, match=r"line 3: .*scene.tif has \(8, 8\)"):
        psg_blip(*EXPORT)
    assert sorted(path.name for path in Path().iterdir()) == ["graphs.jsonl", "photos"]


def test_without_the_library_the_error_says_how_to_install_it(graphs, monkeypatch):
    monkeypatch.setitem(sys.modules, "label_studio_sdk.converter", None)
    brush._library.cache_clear()
    with pytest.raises(SystemExit, match="pip install --no-deps label-studio-sdk"):
        psg_blip(*EXPORT)


def test_an_untouched_task_comes_back_as_its_prediction(graphs):
    tasks = load(HERE / "corrected.json")[:1]
    Path("export.json").write_text(json.dumps(tasks), encoding="utf-8-sig")
    options = ["--test-share", 0]
    psg_blip("import", "export.json", "--image-root", ".", "--output", "psg.json", *options)
    split = load_split("psg.json", ".", "train")
    (record,) = split.records
    graph = true_graph(record, split.vocabulary)
    assert Path(record["file_name"]) == Path(NAMES[0])
    assert split.vocabulary.stuff == ("sand", "stone")
    assert str(graph) == str(graphs[0])
    assert graph.masks == graphs[0].masks.run_lengths()


def test_the_regions_of_a_stuff_class_become_one_segment(graphs, capsys):
    def region(name, label, left, right):
        """A stripe of the photo's whole height, between these percentages of its width."""
        points = [[left, 0], [right, 0], [right, 100], [left, 100]]
        value = {"points": points, "polygonlabels": [label]}
        size = {"original_height": 128, "original_width": 256}
        return {"id": name, "type": "polygonlabels", "value": value, **size}

    def relation(subject, object_):
        return {"type": "relation", "from_id": subject, "to_id": object_, "labels": ["beside"]}

    def imported(output, *options):
        options = ["--image-root", ".", "--output", output, "--test-share", 0, *options]
        psg_blip("import", "export.json", *options)
        split = load_split(output, ".", "train")
        return true_graph(split.records[0], split.vocabulary), load(output)["data"][0]

    results = [region("left", "sea", 0, 25), region("right", "sea", 75, 100)]
    results += [region("a", "boat", 25, 50), region("b", "boat", 50, 75)]
    results += [relation("a", "left"), relation("a", "right"), relation("b", "right")]
    results.append(relation("left", "right"))
    task = load(HERE / "corrected.json")[1]
    task |= {"annotations": [{"result": results}], "meta": {"stuff_classes": ["sea"]}}
    Path("export.json").write_text(json.dumps([task]))

    graph, record = imported("joined.json")
    assert graph.vocabulary.stuff == ("sea",)
    assert str(graph).splitlines() == ["boat 2 beside sea 1", "boat 3 beside sea 1"]
    assert graph.masks.dense(0).all(0).tolist() == [True] * 64 + [False] * 128 + [True] * 64
    assert record["annotations"][0]["bbox"] == [0, 0, 256, 128]
    printed = capsys.readouterr().out
    assert "keeps them apart): sea" in printed and "1 relations are between regions" in printed

    graph, _ = imported("apart.json", "--thing", "Sea")
    assert (graph.vocabulary.stuff, len(graph.labels), len(graph.edges)) == ((), 4, 4)
    graph, _ = imported("both.json", "--stuff", "boat")
    assert str(graph) == "boat 2 beside sea 1"
    with pytest.raises(SystemExit, match="--stuff and --thing both name 'sea'"):
        imported("neither.json", "--stuff", "sea", "--thing", "sea")


def test_a_large_photo_is_shown_small_and_comes_back_at_its_size(graphs):
    masks = graphs[1].masks.run_lengths().enlarged((1000, 2400))
    PIL.Image.new("RGB", (2400, 1000)).save("large.jpg")
    line = encode_graph(replace(graphs[1], masks=masks), "large.jpg", "large.jpg")
    Path("graphs.jsonl").write_bytes(line)
    psg_blip(*EXPORT)
    assert read_photo("tasks/photos/large.jpg").shape == (667, 1600, 3)

    (task,) = load("tasks/tasks.json")
    results = task["predictions"][0]["result"]
    box = {"x": 10, "y": 20, "width": 30, "height": 40, "rectanglelabels": ["box"]}
    results.append(results[0] | {"id": "new", "type": "rectanglelabels", "value": box})
    (photo,) = read([task | {"annotations": [{"result": results}]}]).photos
    assert photo.size == (1000, 2400)
    assert photo.objects.pop().box == pytest.approx((240, 200, 960, 600))
    back = RunLengths([labelled.mask for labelled in photo.objects], photo.size)
    assert np.abs(back.boxes() - masks.boxes()).max() <= 1
    assert (back.paint() == masks.paint()).mean() > 0.998


def test_a_corrected_task_comes_back_with_its_corrections(graphs):
    labels = read(load(HERE / "corrected.json"))
    assert labels.notices == []
    photo = labels.photos[1]
    assert (photo.file_name, photo.size) == (NAMES[1], (128, 256))

    # The small triangle was deleted, the last square was renamed, and three regions were added.
    names = [labelled.name for labelled in photo.objects]
    assert names[:7] == ["stone", "water", "diamond", "square", "triangle", "circle", "cross"]
    assert names[7:] == ["<b>café & co</b>", "circle", "grass"]
    stuff = {category.name for category in labels.categories if not category.isthing}
    assert stuff & set(names) == {"grass", "stone", "water"}
    assert [(names[s], predicate, names[o]) for s, o, predicate in photo.relations] == [
        ("water", "on", "stone"),  # its arrow was reversed
        ("square", "behind", "diamond"),  # its arrow got two heads
        ("diamond", "behind", "square"),
        ("cross", "on", "circle"),
        ("<b>café & co</b>", "above", "triangle"),  # this is new, with two predicates
        ("<b>café & co</b>", "<i>near</i>", "triangle"),
    ]

    before = [graphs[1].masks.dense(node) for node in (0, 1, 2, 3, 4, 6, 7)]
    after = [dense(labelled) for labelled in photo.objects[:7]]
    for index in (0, 1, 2, 3, 6):
        assert np.array_equal(after[index], before[index])
    # The eraser went down into the triangle, and the brush went left from the circle.
    erased = np.argwhere(after[4] != before[4])
    assert len(erased) > 10 and (after[4] <= before[4]).all()
    assert (abs(erased - (70, 55)) <= (7, 2)).all()
    added = np.argwhere(after[5] != before[5])
    assert len(added) > 100 and (after[5] >= before[5]).all()
    assert (abs(added - (100, 146)) <= (3, 19)).all()


def test_shapes_on_an_uploaded_photo_lie_where_they_were_drawn(graphs):
    labels = read(load(HERE / "uploaded.json"))
    (photo,) = labels.photos
    assert photo.file_name == "café_1__50.jpg"  # Label Studio changes an uploaded file's name
    box, outline, stroke, turned = photo.objects
    truth = graphs[0].masks
    assert box.box == pytest.approx(truth.run_lengths().boxes()[4], abs=0.5)
    assert (dense(outline) & truth.dense(2)).sum() > 0.9 * (dense(outline) | truth.dense(2)).sum()
    assert dense(stroke).sum() > 150 and truth.dense(7)[dense(stroke)].all()
    # Before its turn, the editor showed a size of 24.4×12.4 pixels, and a centre of (38.6, 25.9).
    assert turned.box == pytest.approx([38.6 - 6.2, 25.9 - 12.2, 38.6 + 6.2, 25.9 + 12.2], abs=0.1)
    assert photo.relations == [(0, 1, "near")]
    assert labels.notices == [
        "regions other than brush masks, polygons and rectangles are left out of these tasks: 7",
        "relations with no predicate are left out of these tasks: 7",
    ]


def test_a_photo_that_label_studio_renamed_is_found(graphs):
    options = ["--image-root", ".", "--output", "psg.json", "--boxes-only", "--test-share", 0]
    psg_blip("import", HERE / "uploaded.json", *options)
    assert load("psg.json")["data"][0]["file_name"] == NAMES[0]


def test_only_what_was_submitted_is_a_label(graphs):
    psg_blip(*EXPORT)
    with pytest.raises(PsgError, match="has no task that was submitted"):
        read(load("tasks/tasks.json"))

    (task,) = load(HERE / "uploaded.json")
    (annotation,) = task["annotations"]
    older = annotation | {"result": annotation["result"][:1], "updated_at": "2020-01-01T00:00:00Z"}
    labels = read(
        [
            task | {"id": 1, "annotations": [annotation | {"was_cancelled": True}]},
            task | {"id": 2, "annotations": [annotation, older], "drafts": [5]},
            task | {"id": 3, "annotations": [annotation, older | {"ground_truth": True}]},
        ]
    )
    assert {photo.id: len(photo.objects) for photo in labels.photos} == {2: 4, 3: 1}
    assert labels.notices[0].endswith("never submitted, so they are left out: 1")
    assert any(notice.endswith("the newest is taken: 2, 3") for notice in labels.notices)
    assert any(notice.endswith("nobody pressed Update: 2") for notice in labels.notices)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("/data/local-files/?d=my%20photos/a%2Bb.JPG", "my photos/a+b.JPG"),
        ("/data/local-files/?d=my photos\\a+b #1.jpg", "my photos\\a+b #1.jpg"),
        ("s3://bucket/day 1/a#1.png", "day 1/a#1.png"),
        ("https://example.com/day%201/a.png?signature=1", "day 1/a.png"),
    ],
)
def test_a_photos_name_is_taken_from_its_address(graphs, url, name):
    (task,) = load(HERE / "uploaded.json")
    (photo,) = read([task | {"data": {"photo": url, "caption": "a scene"}}]).photos
    assert photo.file_name == name


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda results: results[2]["value"]["rle"].pop(0), "not of the photo's size"),
        (lambda results: results[2]["value"].update(rle=[0, 2, 0, 0, 57]), "damaged or cut short"),
        (lambda results: results[2]["value"].update(rle=[300]), "<= 255"),
        (lambda results: results[2]["value"].pop("rle"), "has no points and no rle"),
        (lambda results: results[0]["value"].pop("x"), "needs x, y, width and height"),
        (lambda results: results[0]["value"].update(labels=["cat"]), "one class, but it has cat"),
        (lambda results: results[0].update(original_width=9), "differ in original_width"),
        (lambda results: results[0].update(item_index=1), "several photos"),
        (lambda results: [r.update(original_width=10**7) for r in results], "120 megapixels"),
        (lambda results: results[5].update(direction="up"), "Invalid enum value 'up'"),
    ],
)
def test_a_fault_in_a_task_is_named(graphs, spoil, message):
    tasks = load(HERE / "uploaded.json")
    spoil(tasks[0]["annotations"][0]["result"])
    with pytest.raises(PsgError, match=rf"export.json, .*\(id 7\): .*{message}"):
        read(tasks)


def test_the_short_export_is_refused_because_it_has_no_relations(graphs):
    with pytest.raises(PsgError, match="JSON-MIN"):
        read([{"image": "a.jpg", "id": 1, "annotator": 1, "annotation_id": 1}])
