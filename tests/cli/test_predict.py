import json
import os
import shutil
import struct
import time
import zlib

import numpy as np
import PIL.Image
import pytest
from detectron2.checkpoint import DetectionCheckpointer

from psg_blip import Predictor, PsgError, SceneGraph, read_graphs
from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.data.photos import as_photo, read_photo
from psg_blip.formats.graphs.writer import encode_graph
from tests.helpers import psg_blip, python


@pytest.fixture(scope="module")
def predictor(trained):
    return Predictor(trained / "model_final.pth", "cpu", top_k=None, threshold=0)


@pytest.fixture
def scene(scenes):
    return PIL.Image.open(scenes / "coco/images/test0.png")


def line(graph):
    return encode_graph(graph, "test0", "images/test0.png")


def test_each_kind_of_input_gives_the_evaluations_graph(predictor, trained, scenes, scene):
    path = scenes / "coco/images/test0.png"
    evaluated = (trained / "inference/demo_test/graphs.jsonl").read_bytes()
    expected = evaluated.splitlines(keepends=True)[0]
    inputs = [
        path,
        str(path),
        scene,
        np.asarray(scene),
        np.asarray(scene)[..., ::-1].copy()[..., ::-1],
    ]
    assert [line(predictor(image)) for image in inputs] == [expected] * 5
    assert [line(graph) for _, graph in predictor.each(iter(inputs))] == [expected] * 5
    names = [photo.name for photo, _ in predictor.each(path.parent)]
    assert names[:2] == ["test0.png", "test1.png"]
    for wrong, message in (
        (np.zeros((8, 8, 3)), "uint8 RGB"),
        (path.parent, "is a folder"),
        (None, "not a NoneType"),
    ):
        with pytest.raises(PsgError, match=message):
            predictor(wrong)


def test_top_k_threshold_and_device(predictor, trained, scene):
    weights = trained / "model_final.pth"
    whole = predictor(scene).unmerged
    assert len(whole.edges) > 3
    for options in ({"top_k": 2, "threshold": 0}, {"threshold": whole.edge_scores[1]}):
        part = Predictor(weights, "cpu", **options)(scene).unmerged
        assert part.edge_scores.tolist() == whole.edge_scores[:2].tolist() and len(part.labels) <= 4
        assert part.labels[part.edges[:, :2]].tolist() == whole.labels[whole.edges[:2, :2]].tolist()
    for options, message in (
        ({"device": "cuda:99"}, "cannot use the device"),
        ({"threshold": 30}, "from 0 to 1"),
    ):
        with pytest.raises(PsgError, match=message):
            Predictor(weights, **options)


def test_a_graph_is_saved_whole_and_shows_in_a_notebook(predictor, scene, tmp_path):
    graph = predictor(scene)
    graph.save(tmp_path / "a.json")
    (tmp_path / "b.json").write_text(
        json.dumps(json.loads((tmp_path / "a.json").read_text()), indent=2), "utf-8-sig"
    )
    again = SceneGraph.load(tmp_path / "b.json")
    assert line(again) == line(graph) and again.vocabulary == graph.vocabulary
    assert graph._repr_png_().startswith(b"\x89PNG") and again._repr_png_() != graph._repr_png_()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientations(scene, tmp_path, orientation, suffix):
    upright = np.asarray(scene)[:80]
    stored = upright.transpose(1, 0, 2) if orientation > 4 else upright
    if orientation in (3, 4, 6, 7):
        stored = stored[::-1]
    if orientation in (2, 3, 7, 8):
        stored = stored[:, ::-1]
    path = tmp_path / f"a.{suffix}"
    exif = PIL.Image.Exif()
    exif[274] = orientation
    PIL.Image.fromarray(stored).save(path, exif=exif, **{"quality": 98} if suffix != "tif" else {})
    for photo in (read_photo(path), as_photo(PIL.Image.open(path))):
        assert photo.shape == upright.shape and np.abs(photo.astype(int) - upright).mean() < 8


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "jpg"),
        ("CMYK", "jpg"),
        ("RGBA", "png"),
        ("P", "png"),
        ("I;16", "png"),
        ("RGB", "webp"),
    ],
)
def test_colour_modes(scene, tmp_path, mode, suffix):
    expected = np.asarray(scene.convert("L" if mode in ("L", "I;16") else "RGB").convert("RGB"))
    image = (
        PIL.Image.fromarray(expected[..., 0] * np.uint16(257))
        if mode == "I;16"
        else scene.convert(mode)
    )
    image.save(path := tmp_path / f"a.{suffix}", quality=98)
    for photo in (read_photo(path), as_photo(PIL.Image.open(path))):
        assert np.abs(photo.astype(int) - expected).mean() < (20 if mode == "P" else 8)


def png_header(width, height):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [11000, 60000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "a.png").write_bytes(png_header(side, side))
    start = time.process_time()
    with pytest.raises(PsgError, match="a.png is .*over the limit of 120 megapixels"):
        read_photo(tmp_path / "a.png")
    assert time.process_time() - start < 1


def test_a_real_folder(trained, scene, tmp_path, capsys):
    folder = tmp_path / "in"
    output = tmp_path / "out"
    sizes = {
        "a/same.JPG": (90, 60),
        "b/same.JPG": (60, 90),
        "写真 é.webp": (50, 50),
        "dot.png": (1, 1),
        "panorama.jpg": (6000, 200),
        "tower.png": (2, 3000),
        os.fsdecode(b"latin\xe9.png"): (9, 9),
    }
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        scene.resize(size).save(folder / name)
    for stray in ("notes.txt", ".DS_Store", "._dot.png"):
        (folder / stray).write_text("stray")
    (folder / "album.jpg").mkdir()
    (folder / "empty.jpg").touch()
    (folder / "cut.jpg").write_bytes((folder / "panorama.jpg").read_bytes()[:5000])

    weights = trained / "model_final.pth"
    command = "predict", folder, folder / "dot.png", "--weights", weights, "--output", output
    with pytest.raises(SystemExit, match="2 of 9 photos could not be read"):
        psg_blip(*command)
    errors = capsys.readouterr().err.splitlines()
    assert [row.split("/")[-1].split(":")[0] for row in errors] == ["cut.jpg", "empty.jpg"]
    graphs = {entry.file_name: entry.graph for entry in read_graphs(output / "graphs.jsonl")}
    assert sorted(graph.masks.size[::-1] for graph in graphs.values()) == sorted(sizes.values())
    assert str(folder / "写真 é.webp") in graphs and len(list(output.glob("*.png"))) == 7

    before = {path: path.read_bytes() for path in output.iterdir()}
    with pytest.raises(SystemExit, match="in use"):
        psg_blip(*command)
    assert before == {path: path.read_bytes() for path in output.iterdir()}


def test_show_draws_predictions_as_predict_did(trained, scenes, tmp_path):
    photo = shutil.copy(scenes / "coco/images/test0.png", tmp_path)
    psg_blip("predict", photo, "--weights", trained / "model_final.pth", "--output", tmp_path / "a")
    psg_blip("show", tmp_path / "a/graphs.jsonl", "--output", tmp_path / "b")
    for name in ("0001_test0.png", "index.html"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_a_file_of_detectron2s_checkpointer_predicts_with_its_config(
    predictor, trained, scenes, tmp_path
):
    loaded = LoadedCheckpoint(trained / "model_final.pth", "cpu")
    DetectionCheckpointer(loaded.build(), str(tmp_path)).save("stock")
    photo = scenes / "coco/images/test0.png"
    command = "predict", photo, "--output", tmp_path / "out", "--no-pictures", "--threshold", 0
    weights = "--weights", tmp_path / "stock.pth"
    config = "--config-file", trained / "config.yaml"
    for options, message in ((weights, "needs its config"), (config, "goes with --weights")):
        with pytest.raises(SystemExit, match=message):
            psg_blip(*command, *options)

    psg_blip(*command, *weights, *config, "--top-k", 1000)
    (entry,) = read_graphs(tmp_path / "out/graphs.jsonl")
    assert line(entry.graph) == line(predictor(photo))


PEAK = """
import re, sys
from pathlib import Path
from benchmarks.models import Inference
from psg_blip.engine.photo_folder import predict_photos
predictor = Inference("demo.yaml", "cpu", ["MODEL.DECODER.SLOTS", "100"], resize=True).predictor
for name in sys.argv[1:]:
    predict_photos(predictor, [Path(name), Path(sys.argv[1])], Path(name + ".out"))
    print(re.findall(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[0])
"""


def test_48_megapixels_take_under_a_gigabyte_more(scene, tmp_path):
    exif = PIL.Image.Exif()
    exif[274] = 6
    for side in (800, 8000):
        scene.resize((side, side * 3 // 4), 0).save(tmp_path / f"{side}.jpg", exif=exif)
    small, large = map(
        int, python("-c", PEAK, tmp_path / "800.jpg", tmp_path / "8000.jpg").stdout.split()
    )
    print(f"{(large - small) * 1024e-6:.0f} MB more")
    assert (large - small) * 1024 < 1e9
    graph = json.loads((tmp_path / "8000.jpg.out/graphs.jsonl").read_bytes().splitlines()[0])
    assert (graph["height"], graph["width"]) == (8000, 6000) and len(graph["nodes"]) > 10
