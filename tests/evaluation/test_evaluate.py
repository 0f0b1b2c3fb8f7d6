import json
import shutil

import cv2
import pytest

from tests.helpers import psg_blip, scores_in, train


def evaluate(root, *arguments):
    data = "--annotations", root / "psg/psg.json", "--image-root", root / "coco"
    psg_blip("evaluate", *data, *arguments)


def test_a_checkpoint_gets_its_runs_scores(trained, scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    evaluate(scenes, "--weights", trained / "model_final.pth", "--page", "page")
    (folder,) = tmp_path.glob("output/evaluations/*")
    assert scores_in(folder / "metrics.json") == scores_in(trained / "metrics_demo_test.json")
    assert len((folder / "graphs.jsonl").read_text().splitlines()) == 5
    assert cv2.imread(folder / "causes.png").std() > 10
    assert "test3" in (tmp_path / "page/index.html").read_text()
    printed = capsys.readouterr().out
    assert "pair not proposed" in printed and "was trained on" not in printed


def test_predcls_gives_the_model_the_true_masks(scenes, tmp_path, capsys):
    options = "MODEL.META_ARCHITECTURE CRF MODEL.CRF.MODE predcls MODEL.LABELS.VECTORS one-hot"
    train(scenes, tmp_path / "run", f"{options} DATASETS.TEST ['demo_train']")
    weights = "--weights", tmp_path / "run/model_final.pth", "--output", tmp_path / "out"
    with pytest.raises(SystemExit, match="add --mode predcls"):
        evaluate(scenes, *weights)
    evaluate(scenes, *weights, "--mode", "predcls", "--split", "train")
    scores = scores_in(tmp_path / "out/metrics.json")
    assert scores == scores_in(tmp_path / "run/metrics_demo_train.json")
    assert scores["causes"]["single_mask"]["not_found"]["lost"]["R@20"] == 0
    assert "was trained on 8 of these images" in capsys.readouterr().out


def test_what_cannot_be_scored_is_refused_and_nothing_is_saved(trained, scenes, tmp_path):
    output = "--output", tmp_path / "out"
    weights = "--weights", trained / "model_final.pth"
    with pytest.raises(SystemExit, match="vocabulary of the ready-made model is not that of"):
        evaluate(scenes, *output)
    with pytest.raises(SystemExit, match="cannot be given masks"):
        evaluate(scenes, *weights, *output, "--mode", "predcls")
    with pytest.raises(SystemExit, match="--page needs a folder of its own"):
        evaluate(scenes, *weights, *output, "--page", tmp_path / "out")

    root = shutil.copytree(scenes, tmp_path / "data")
    photo = root / "coco" / json.loads((root / "psg/psg.json").read_text())["data"][-1]["file_name"]
    photo.write_bytes(b"not a photo")
    with pytest.raises(SystemExit, match=photo.name):
        evaluate(root, *weights, *output)
    photo.unlink()
    with pytest.raises(SystemExit, match="has no file at .*check --image-root"):
        evaluate(root, *weights, *output)
    assert not list(tmp_path.glob("out/*"))
