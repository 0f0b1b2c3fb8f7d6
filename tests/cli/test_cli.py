import cv2
import pytest

from tests.helpers import psg_blip, scores_in


def test_score_gives_the_evaluations_figures_and_plot(trained, scenes, tmp_path, capsys):
    data = "--annotations", scenes / "psg/psg.json", "--image-root", scenes / "coco"
    outputs = "--json", tmp_path / "scores.json", "--plot", tmp_path / "plot.png"
    psg_blip("score", trained / "inference/demo_test/graphs.jsonl", *data, *outputs)
    scores = scores_in(tmp_path / "scores.json")
    assert scores == scores_in(trained / "metrics_demo_test.json") and scores["panoptic"]["PQ"] > 0
    ours, runs = map(cv2.imread, (tmp_path / "plot.png", trained / "recall_demo_test.png"))
    assert (ours[:-40] == runs[:-40]).mean() > 0.97  # but for the captions
    assert "5 images scored" in capsys.readouterr().out


def test_show_draws_annotations(scenes, tmp_path):
    command = "show", scenes / "psg/psg.json", "--image-root", scenes / "coco", "--output"
    psg_blip(*command, tmp_path / "a", "--ids", "test3", "train1")
    pictures = sorted(tmp_path.glob("a/*.png"))
    assert [path.name for path in pictures] == ["0001_train1.png", "0002_test3.png"]
    assert (
        cv2.imread(pictures[0]).std() > 10
        and "image_id test3" in (tmp_path / "a/index.html").read_text()
    )
    with pytest.raises(SystemExit, match="has no image_id 'x'"):
        psg_blip(*command, tmp_path / "b", "--ids", "x")
    with pytest.raises(SystemExit, match="2 of 2 images could not be drawn"):
        psg_blip(*command, tmp_path / "b", "--image-root", tmp_path, "--limit", 2)
