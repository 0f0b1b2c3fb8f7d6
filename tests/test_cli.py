import json
import shutil

import cv2
import numpy as np
import PIL.Image
import pytest

from psg_blip import Predictor, PsgError
from psg_blip.cli import main
from psg_blip.graph_file import encode_graph, read_graphs
from tests.helpers import python


def psg_blip(*arguments):
    main([str(argument) for argument in arguments])


def test_score_gives_the_evaluations_figures(trained, scenes, tmp_path, capsys):
    data = "--annotations", scenes / "psg/psg.json", "--image-root", scenes / "coco"
    psg_blip("score", trained / "inference/demo_test/graphs.jsonl", *data, "--json", tmp_path / "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores == json.loads((trained / "metrics_demo_test.json").read_text()) and scores["panoptic"]["PQ"] > 0
    assert "5 images scored" in capsys.readouterr().out


def test_predictor_gives_the_evaluations_graph_from_each_kind_of_input(trained, scenes):
    predictor, path = Predictor(trained / "model_final.pth", "cpu"), scenes / "coco/images/test0.png"
    expected = (trained / "inference/demo_test/graphs.jsonl").read_bytes().splitlines(keepends=True)[0]
    for image in (path, str(path), PIL.Image.open(path), np.asarray(PIL.Image.open(path))):
        assert encode_graph(predictor(image), "test0", "images/test0.png") == expected
    with pytest.raises(PsgError, match="uint8 RGB"):
        predictor(np.zeros((8, 8, 3)))


def test_predict_passes_over_a_broken_photo_and_overwrites_nothing(trained, scenes, split, tmp_path, capsys):
    for folder in ("a", "b"):
        (tmp_path / "in" / folder).mkdir(parents=True)
        shutil.copy(scenes / "coco/images/test0.png", tmp_path / "in" / folder / "same.PNG")
    (tmp_path / "in/broken.jpg").write_bytes(b"")
    command = "predict", tmp_path / "in", "--weights", trained / "model_final.pth", "--output", tmp_path / "out"
    with pytest.raises(SystemExit, match="1 of 3 photos"):
        psg_blip(*command)
    assert "broken.jpg" in capsys.readouterr().err
    assert len(list(read_graphs(tmp_path / "out/graphs.jsonl", split.vocabulary))) == 2
    assert len(list(tmp_path.glob("out/*.png"))) == 2
    with pytest.raises(SystemExit, match="in use"):
        psg_blip(*command)


def test_check(scenes, tmp_path, capsys):
    root = shutil.copytree(scenes, tmp_path / "copy")
    command = "check", root / "psg/psg.json", "--image-root", root / "coco"
    psg_blip(*command)
    assert "13 records, 0 errors" in capsys.readouterr().out
    (root / "coco/images/train1.png").unlink()
    cv2.imwrite(root / "coco/panoptic/train2.png", np.zeros((128, 128, 3), np.uint8))
    cv2.imwrite(root / "coco/panoptic/train3.png", np.zeros((64, 128, 3), np.uint8))
    with pytest.raises(SystemExit, match="would spoil a run"):
        psg_blip(*command)
    first, second, third, _ = capsys.readouterr().out.splitlines()
    assert "'train1'" in first and "No such file" in first and "no pixel" in second and "128×64" in third


def test_demo_trains_scores_and_draws(scenes, tmp_path):
    options = "SOLVER.MAX_ITER", 2, "DATASETS.DEMO_ROOT", scenes
    code = "from psg_blip.cli import main; main()"
    result = python("-c", code, "demo", *options, cwd=tmp_path)
    assert "BLIP-2 is untrained" in result.stdout and "Traceback" not in result.stdout + result.stderr
    assert json.loads((tmp_path / "output/demo/metrics_demo_test.json").read_text())["images"] == 5
    assert cv2.imread(tmp_path / "output/demo/graphs.png").std() > 10
