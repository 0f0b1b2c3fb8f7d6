"""The default size of a forward pass, on GPUs that are mocked."""

from types import SimpleNamespace

import pytest
import torch

from psg_blip import CATQ
from psg_blip.engine import memory
from tests.helpers import config, train

R50 = 23_500_000
SWIN_L = 195_000_000


@pytest.mark.parametrize(
    ("gigabytes", "backbone_size", "options", "expected"),
    [
        ([85], R50, "", 8),  # 6.0 GB a photo, in 64
        ([85], SWIN_L, "", 4),  # 13.2
        ([85], R50, "SOLVER.AMP.ENABLED False", 4),  # 10.0
        ([85, 25], R50, "", 2),  # 6.0, in 16
        ([25], R50, "MODEL.GRADIENT_CHECKPOINTING True", 4),  # 3.0
        ([25], R50, "INPUT.MIN_SIZE_TRAIN [320]", 8),  # 1.4
        ([4], SWIN_L, "", 1),
        ([4], SWIN_L, "SOLVER.IMS_PER_FORWARD 3", 3),
        ([8], 0, "", 8),
    ],
)
def test_the_default_fits_the_smallest_gpu(
    gigabytes, backbone_size, options, expected, monkeypatch
):
    sizes = [size * 1e9 for size in gigabytes]
    properties = SimpleNamespace(total_memory=sizes[0])
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(memory.comm, "all_gather", lambda size: [size, *sizes[1:]])
    monkeypatch.setattr(memory, "has_bf16", lambda device: True)
    parameters = {"backbone.weight": torch.empty(backbone_size, device="meta")}
    model = SimpleNamespace(device="cuda", named_parameters=parameters.items)
    cfg = config("MODEL.DEVICE", "cuda", *options.split(), file="catq_plus_R50.yaml")
    assert memory.training_images_per_forward(cfg, model) == expected


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("losses", "SOLVER.IMS_PER_FORWARD.*GRADIENT_CHECKPOINTING"),
        ("infer", "TEST.IMS_PER_FORWARD"),
    ],
)
def test_running_out_names_the_settings(scenes, tmp_path, monkeypatch, method, message):
    def run_out(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(CATQ, method, run_out)
    with pytest.raises(SystemExit, match=f"ran out of memory.*{message}"):
        train(scenes, tmp_path, "SOLVER.MAX_ITER 1")
