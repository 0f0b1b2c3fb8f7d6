import json

import pytest

from tests.helpers import psg_blip


def test_images_that_have_only_boxes_are_left_out(scenes, tmp_path, capsys):
    content = json.loads((scenes / "psg/psg.json").read_text())
    file = tmp_path / "mixed.json"
    command = "show", file, "--image-root", scenes / "coco", "--output"
    for image in content["data"][:-1]:
        image["pan_seg_file_name"] = ""
    file.write_text(json.dumps(content))
    psg_blip(*command, tmp_path / "a")
    assert "Left out 12 images" in capsys.readouterr().out
    last = content["data"][-1]
    assert [path.name for path in tmp_path.glob("a/*.png")] == [f"0001_{last['image_id']}.png"]

    last["pan_seg_file_name"] = ""
    file.write_text(json.dumps(content))
    with pytest.raises(SystemExit, match="has only boxes"):
        psg_blip(*command, tmp_path / "b")
