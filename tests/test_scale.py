"""Ten times OpenPSG's size, and a long run. `make soak` runs these, in about ten minutes."""

import json
import re
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from detectron2.utils.events import EventStorage

from benchmarks.files import repeat_dataset
from psg_blip.data.annotations import AnnotationFile, decode_json
from psg_blip.data.check import check_dataset, summary
from psg_blip.data.records import load_split
from psg_blip.data.scenes import write_scenes
from psg_blip.engine.trainer import Trainer
from psg_blip.evaluation import score_file
from tests.helpers import small_model

pytestmark = pytest.mark.soak


def resident():
    return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def check(root):
    file = decode_json(root / "psg/psg.json", AnnotationFile)
    assert summary(file)
    assert check_dataset(file, root / "coco").errors == []


def test_loading_and_checking_grow_in_proportion(scenes, tmp_path):
    content = json.loads((scenes / "psg/psg.json").read_text())
    for folder in ("psg", "coco"):
        (tmp_path / folder).mkdir()
    for record in content["data"]:  # a pixel for each segment, so that decoding hides nothing
        ids = [segment["id"] for segment in record["segments_info"]]
        name = f"{record['image_id']}.png"
        cv2.imwrite(
            tmp_path / "coco" / name, np.array([[(0, 0, number) for number in ids]], np.uint8)
        )
        record |= {"file_name": name, "pan_seg_file_name": name, "height": 1, "width": len(ids)}
    (tmp_path / "psg/psg.json").write_text(json.dumps(content))
    counts = 4_800, 48_000, 480_000
    roots = [repeat_dataset(tmp_path, tmp_path / str(count), count) for count in counts]
    loading = [seconds(load_split, r / "psg/psg.json", r / "coco", "train") for r in roots[1:]]
    checking = [seconds(check, root) for root in roots[:2]]  # it opens three files for each record
    print(f"loading {loading}, checking {checking}")
    # A gigabyte of fresh memory slows the larger load. Quadratic growth would give 100.
    assert loading[1] < 20 * loading[0]
    assert checking[1] < 15 * checking[0]


def test_scoring_grows_in_proportion(scenes, trained, tmp_path):
    times = []
    growth = []
    for count in (2_000, 20_000):
        root = repeat_dataset(
            scenes, tmp_path / str(count), count, trained / "inference/demo_test/graphs.jsonl"
        )
        split = load_split(root / "psg/psg.json", root / "coco", "test")
        before = resident()
        times.append(seconds(score_file, root / "graphs.jsonl", split))
        growth.append(resident() - before)
    print(f"scoring {times}, memory added {growth}")
    assert times[1] < 15 * times[0]
    assert growth[1] < 30e6


def test_memory_stays_flat_over_2000_steps(tmp_path):
    write_scenes(tmp_path, 200, 1)
    split = load_split(tmp_path / "psg/psg.json", tmp_path / "coco", "train")
    options = (
        "SOLVER.MAX_ITER 2000 SOLVER.IMS_PER_BATCH 1 DATALOADER.NUM_WORKERS 1 "
        "INPUT.MIN_SIZE_TRAIN [48,64,96]"
    )
    trainer = Trainer(*small_model(*options.split(), vocabulary=split.vocabulary), split.records)
    sizes = []
    with EventStorage() as trainer.storage:
        for trainer.iter in range(2000):
            trainer.run_step()
            sizes.append(resident())
    print("MB after each 400 steps:", [size // 10**6 for size in sizes[399::400]])
    assert sizes[-1] < 1.02 * sizes[399]
