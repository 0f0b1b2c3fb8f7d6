import json

import cv2
import numpy as np
import pytest
import torch
from detectron2.modeling import META_ARCH_REGISTRY

from psg_blip import PsgError
from psg_blip.data.photos import read_photo
from psg_blip.data.records import true_graph
from psg_blip.sgt import Completer, Outpainter, SGTExpansion, SGTImage, SGTLayout
from psg_blip.sgt.data.expanded_file import load_expanded, save_expanded
from psg_blip.structures import Suggestions
from tests.helpers import psg_blip, stored


@pytest.fixture(scope="module")
def weights(demo):
    """Expansion, image, layout and predictor."""
    return sorted(demo.glob("*/model_final.pth"))


@pytest.fixture
def expanded(split, tmp_path):
    """A true graph with one suggested node, and its file."""
    graph = true_graph(split.records[0], split.vocabulary)
    graph.suggestions = Suggestions(
        np.array([1]), np.ones(1), np.array([(len(graph.labels), 2, 5)]), np.ones(1)
    )
    save_expanded(graph, tmp_path / "expanded.json")
    return graph, tmp_path / "expanded.json"


def test_the_demo_shows_each_step(demo):
    names = {
        "1_graph.png",
        "2_expanded.png",
        "3_layout.png",
        "4_outpainted.png",
        "steps.png",
        "expanded.json",
    }
    assert {path.name for path in (demo / "result1").iterdir()} == names
    assert np.array_equal(
        read_photo(demo / "result1/4_outpainted.png")[:, 22:-22], read_photo(demo / "photo.png")
    )


@pytest.mark.parametrize("size", [(301, 457), (1, 1), (3, 900), (900, 2)])
def test_a_photos_own_pixels_come_back(weights, tmp_path, size):
    cv2.imwrite(tmp_path / "a.jpg", np.random.randint(255, size=(*size, 3), dtype=np.uint8))
    margins = "--left", 0.1, "--bottom", 0.5, "--top", 0.5
    psg_blip(
        "outpaint",
        tmp_path / "a.jpg",
        "--weights",
        *weights,
        "--output",
        tmp_path / "out",
        *margins,
    )
    wider = read_photo(tmp_path / "out/4_outpainted.png")
    top = -(-size[0] // 2)
    left = -(-size[1] // 10)
    assert wider.shape[:2] == (size[0] + 2 * top, size[1] + left)
    assert np.array_equal(wider[top:-top, left:], read_photo(tmp_path / "a.jpg"))


def test_running_on_from_a_graph_gives_the_same_photo_until_it_is_edited(demo, weights, tmp_path):
    def run_on(name):
        (tmp_path / "graph.json").write_text(json.dumps(content, indent=4), encoding="utf-8-sig")
        given = "--weights", *weights[1:3], "--graph", tmp_path / "graph.json"
        psg_blip("outpaint", demo / "photo.png", *given, "--output", tmp_path / name)
        return read_photo(tmp_path / name / "4_outpainted.png")

    content = json.loads((demo / "result1/expanded.json").read_text())
    first = read_photo(demo / "result1/4_outpainted.png")
    assert np.array_equal(run_on("same"), first)
    content["nodes"].insert(0, {"id": 99, "label": " Ｃross"})
    assert not np.array_equal(run_on("more"), first)
    content["nodes"] = content["nodes"][:1]
    content["edges"] = []
    one = run_on("one")
    content["nodes"] = []
    assert not np.array_equal(run_on("none"), one)


def test_the_file_holds_the_whole_graph_and_a_deleted_node_moves_no_edge(expanded):
    graph, path = expanded
    loaded = load_expanded(path, graph.vocabulary, (128, 128))
    assert str(loaded) == str(graph) and loaded.masks == graph.masks
    content = json.loads(path.read_text())
    content |= {"nodes": content["nodes"][:1:-1], "edges": content["edges"][1:]}
    path.write_text(json.dumps(content))
    loaded = load_expanded(path, graph.vocabulary, (128, 128))
    assert loaded.labels[loaded.edges[:, :2]].tolist() == graph.labels[graph.edges[1:, :2]].tolist()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"square", "suggested"',
            '"sqare", "suggested"',
            "node .*do not know 'sqare'; the nearest are 'square'",
        ),
        (
            '"in front of", "object": 3, "s',
            '"by", "object": 3, "s',
            "the edge from .* to 3: .*do not know 'by'",
        ),
        ('"object": 3, "s', '"object": 77, "s', "no node has the id 77"),
        ('"id": 2,', '"id": 1,', "two nodes have the id 1"),
        ('"mask": "', '"mask": "1', "node 1 has a"),
        ('"mask"', '"masks"', r"unknown field `masks` - at `\$.nodes\[0\]`"),
        ('"version": 1', '"version": 2', "format version 2"),
        ('"width": 128', '"width": 90', "for a photo of 90×128"),
        ('"id": 2,', '"id": 2', "line 4"),
    ],
)
def test_a_bad_edit_is_named(expanded, old, new, message):
    graph, path = expanded
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(PsgError, match=f"expanded.json: .*{message}"):
        load_expanded(path, graph.vocabulary, (128, 128))


def test_mistakes_are_named(weights, expanded):
    with pytest.raises(PsgError, match="none of the checkpoints holds a trained SGTImage"):
        Outpainter(weights[2:])
    with pytest.raises(PsgError, match="give one"):
        Outpainter(weights + weights[:1])
    outpainter = Outpainter(weights[1:3])
    photo = np.zeros((9, 9, 3), np.uint8)
    with pytest.raises(PsgError, match="such as CATQ"):
        outpainter.expand(photo, outpainter.margins(photo, 1))
    for shares in ({"left": -0.1}, {"top": 0.6, "bottom": 0.6}, {"left": float("nan")}, {}):
        with pytest.raises(PsgError, match="margin"):
            outpainter.margins(photo, **shares)
    with pytest.raises(PsgError, match=r"but the photo's \(9, 9\)"):
        outpainter.lay_out(photo, expanded[0], outpainter.margins(photo, 1))


def test_subclasses_serve_as_the_stages(demo, weights, tmp_path, monkeypatch):
    renamed = []
    for path, stage in zip(weights, (SGTExpansion, SGTImage, SGTLayout), strict=False):
        subclass = type(f"My{stage.__name__}", (stage,), {})
        monkeypatch.setitem(META_ARCH_REGISTRY._obj_map, subclass.__name__, subclass)
        content = stored(path)
        content["config"] = content["config"].replace(stage.__name__, subclass.__name__)
        renamed.append(tmp_path / f"{subclass.__name__}.pth")
        torch.save(content, renamed[-1])

    assert type(Completer(renamed[0]).model).__name__ == "MySGTExpansion"
    given = "--weights", *renamed, weights[3], "--output", tmp_path / "out"
    psg_blip("outpaint", demo / "photo.png", *given)
    expected = read_photo(demo / "result1/4_outpainted.png")
    assert np.array_equal(read_photo(tmp_path / "out/4_outpainted.png"), expected)
