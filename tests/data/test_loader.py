import re
import sys
from multiprocessing import active_children
from pathlib import Path

import pytest

from psg_blip.data import loader
from psg_blip.data.loader import images_per_forward, training_batches
from psg_blip.data.mapper import TrainingMapper
from psg_blip.utils.user_code import import_user_modules
from tests.helpers import config


def private_memory_of_a_worker(records, vocabulary):
    cfg = config("DATALOADER.NUM_WORKERS", 1, "SOLVER.IMS_PER_BATCH", 4, vocabulary=vocabulary)
    others = set(active_children())
    batches = iter(training_batches(cfg, records, range(100), TrainingMapper(cfg)))
    for _ in range(40):
        next(batches)
    (worker,) = set(active_children()) - others
    memory = Path(f"/proc/{worker.pid}/smaps_rollup").read_text()
    return 1024 * int(re.findall(r"Private_Dirty: +(\d+)", memory)[0])


def test_a_worker_holds_no_copy_of_the_annotations(split):
    heavy = [record | {"weight": [{"n": n} for n in range(50)]} for record in split.records * 1500]
    few = private_memory_of_a_worker(split.records, split.vocabulary)
    many = private_memory_of_a_worker(heavy, split.vocabulary)  # of 120 MB
    assert many - few < 30e6


def drawn(record, rng):
    return record["image_id"], record["width"], int(rng.integers(2**31))


def test_grouped_samples_depend_on_no_split_of_the_work(monkeypatch):
    records = [{"image_id": n, "height": 4, "width": 3 if n % 3 == 0 else 5} for n in range(24)]

    def batches(steps, *options):
        cfg = config("SOLVER.IMS_PER_BATCH", 4, *options)
        return list(training_batches(cfg, records, steps, drawn))

    def num_mixed(batches):
        return sum(len({width for _, width, _ in batch}) > 1 for batch in batches)

    whole = batches(range(12))
    assert num_mixed(whole) == 0
    assert num_mixed(batches(range(12), "DATALOADER.ASPECT_RATIO_GROUPING", False)) > 5
    assert batches(range(7, 12), "DATALOADER.NUM_WORKERS", 2) == whole[7:]
    monkeypatch.setattr(loader.comm, "get_world_size", lambda: 2)
    monkeypatch.setattr(loader.comm, "get_rank", lambda: 1)
    assert batches(range(12)) == [batch[1::2] for batch in whole]


def test_the_device_decides_how_many_images_go_together():
    cases = [(0, "cpu"), (0, "cuda"), (0, "cuda:1"), (3, "cpu"), (64, "cuda")]
    assert [images_per_forward(*case) for case in cases] == [1, 8, 8, 3, 64]


def has_users_module(record, rng):
    return "my_decoder" in sys.modules


@pytest.mark.soak
def test_a_spawned_worker_loads_the_users_modules(tmp_path, monkeypatch):
    (tmp_path / "my_decoder.py").touch()
    monkeypatch.setattr(loader, "WORKER_START_METHOD", "spawn")
    import_user_modules([str(tmp_path / "my_decoder.py")])
    cfg = config("DATALOADER.NUM_WORKERS", 1, "SOLVER.IMS_PER_BATCH", 1)
    assert list(training_batches(cfg, [{}], range(1), has_users_module)) == [[True]]
    del sys.modules["my_decoder"]
