import json
import logging
import os
import pickle
import zlib
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch

from psg_blip.data.records import load_split
from psg_blip.data.scenes import PREDICATES, STUFF, THINGS, write_scenes
from tests.helpers import ROOT, train_net

# The tests run two at a time, and start processes of their own.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(autouse=True)
def logs_reach_pytest():
    """A run in this process takes over the package's logger."""
    yield
    logger = logging.getLogger("psg_blip")
    logger.handlers.clear()
    logger.propagate = True


@pytest.fixture
def gpu_route(monkeypatch):
    """The layers take the forms that they have for a GPU, though the tensors are on the CPU."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)


@pytest.fixture(params=["cpu_route", "gpu_route"])
def either_route(request):
    if request.param == "gpu_route":
        request.getfixturevalue("gpu_route")


@pytest.fixture(scope="session")
def shared():
    path = Path(os.environ.get("PSG_SHARED", ROOT.parent / "shared")).absolute()
    if not (path / "reference").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"no reference data at {path}; set PSG_SHARED"
        )
    return path


@pytest.fixture(scope="session")
def coco200(shared):
    """The annotation file and the image root."""
    return shared / "data/coco200/psg/psg.json", shared / "data/coco200/coco"


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder of 8 training and 5 test scenes, in OpenPSG's layout."""
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, train=8, test=5)
    return root


@pytest.fixture
def split(scenes):
    return load_split(scenes / "psg/psg.json", scenes / "coco", "train")


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """The output folder of a short run of the demo's model."""
    output = tmp_path_factory.mktemp("trained")
    options = ["SOLVER.MAX_ITER", 60, "SOLVER.WARMUP_ITERS", 5, "SOLVER.IMS_PER_BATCH", 4]
    train_net(scenes, output, options=[*options, "MODEL.INFERENCE.RELATION_THRESHOLD", 0.1])
    return output


@pytest.fixture(scope="session")
def glove(tmp_path_factory):
    """Random vectors for the scenes' words. "disc" has that of "circle"."""
    words = dict.fromkeys(" ".join([*THINGS, *STUFF, *PREDICATES]).split())
    vectors = dict(
        zip(words, np.random.default_rng(0).standard_normal((len(words), 6)), strict=True)
    )
    path = tmp_path_factory.mktemp("glove") / "vectors.txt"
    path.write_text(
        "".join(
            f"{w} {' '.join(map(str, v))}\n"
            for w, v in (vectors | {"disc": vectors["circle"]}).items()
        )
    )
    return path


@pytest.fixture(scope="session")
def filled(shared):
    """A published file's tensors, filled as they were for the reference outputs."""

    def fill(layout):
        arrays = OrderedDict()
        for key, spec in json.loads((shared / f"reference/{layout}.keys.json").read_text()).items():
            if "buffer" in spec:  # an index that follows from a Swin's window
                arrays[key] = np.zeros(spec["shape"], spec["buffer"])
                continue
            noise = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(spec["shape"])
            arrays[key] = np.asarray(spec["mean"] + spec["std"] * noise, np.float32)
        return arrays

    return fill


@pytest.fixture(scope="session")
def official_file(filled, tmp_path_factory):
    path = tmp_path_factory.mktemp("official") / "mask2former.pkl"
    path.write_bytes(pickle.dumps({"model": filled("mask2former_r50"), "__author__": "tests"}))
    yield path
    path.unlink()
