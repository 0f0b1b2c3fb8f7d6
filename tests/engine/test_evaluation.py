"""Evaluation in batches."""

import json
import shutil

import PIL.Image

from psg_blip import CATQ
from psg_blip.engine import evaluation
from tests.engine.helpers import assert_same_graphs
from tests.helpers import train


def test_photos_of_one_size_meet_and_the_file_keeps_its_order(
    trained, scenes, tmp_path, monkeypatch
):
    root = shutil.copytree(scenes, tmp_path / "scenes")
    content = json.loads((root / "psg/psg.json").read_text())
    for record in content["data"][9::2]:  # test1 and test3
        record["width"] = 256
        for key in ("file_name", "pan_seg_file_name"):
            path = root / "coco" / record[key]
            PIL.Image.open(path).resize((256, 128), PIL.Image.Resampling.NEAREST).save(path)
    (root / "psg/psg.json").write_text(json.dumps(content))

    batches = []
    forward = CATQ.forward

    def spy(model, batch):
        batches.append("".join(sample["image_id"][-1] for sample in batch))
        return forward(model, batch)

    def batches_of(name, per_forward):
        batches.clear()
        options = f"MODEL.WEIGHTS {trained}/model_final.pth TEST.IMS_PER_FORWARD {per_forward}"
        train(root, tmp_path / name, options, "--eval-only")
        return batches

    monkeypatch.setattr(CATQ, "forward", spy)
    assert batches_of("alone", 0) == ["0", "1", "2", "3", "4"]
    assert batches_of("together", 2) == ["02", "4", "13"]
    assert_same_graphs(tmp_path / "together", tmp_path / "alone")
    monkeypatch.setattr(evaluation, "MAX_WINDOW_PIXELS", 3 * 128 * 128)
    assert batches_of("large", 8) == ["02", "1", "3", "4"]
