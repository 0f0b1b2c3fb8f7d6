"""What can be known of a training step on a GPU, without one."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torchgen
import yaml
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data._utils.pin_memory import pin_memory

from psg_blip.config import check_model_names
from psg_blip.engine.trainer import Trainer
from tests.helpers import SMALL_RESNET, config, python

aten = torch.ops.aten
EVERYTHING = (
    *SMALL_RESNET,
    *("MODEL.LOSS.SEESAW.ENABLED", True, "MODEL.LOSS.UNCERTAIN_SHARE", 0.75),
    *("SOLVER.AMP.ENABLED", True, "MODEL.LABELS.VECTORS", "one-hot"),
)
STAGES = ("small/expansion.yaml", "small/layout.yaml", "small/image.yaml")


def pinned(batch):
    """What a GPU's loader does to a sample's containers: its tuples become lists."""
    with patch.object(torch.Tensor, "pin_memory", lambda tensor, *device: tensor):
        return pin_memory(batch)


def step(split, mode, *options):
    file, *options = (
        options if options and options[0].endswith(".yaml") else ("demo.yaml", *options)
    )
    options = *EVERYTHING, "SOLVER.IMS_PER_BATCH", 1, "SOLVER.MAX_ITER", 2, *options
    check_model_names(cfg := config(*options, file=file, vocabulary=split.vocabulary))
    model = build_model(cfg)
    model.read_labels(split.records)
    model.to(mode.device)
    trainer = Trainer(cfg, model, split.records)
    trainer.batches = map(pinned, trainer.batches)
    with EventStorage() as trainer.storage, mode:
        trainer.run_step()
    assert trainer.skipped == 0
    return trainer


class Waits(TorchDispatchMode):
    """The "meta" device stands in for a GPU. It refuses CPU tensors, and shapes from values."""

    device, waits = "meta", ()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is aten._local_scalar_dense.default and args[0].is_meta:
            self.waits += ("item",)
            return 1
        if (
            operation is aten._to_copy.default
            and kwargs.get("device", args[0].device) != args[0].device
        ):
            if args[0].is_meta:
                self.waits += ("to host",)
                return torch.rand(args[0].shape)
            self.waits += () if kwargs.get("non_blocking") else ("blocking copy",)
        if operation is aten.copy_.default and args[0].device != args[1].device:
            self.waits += ("copy_",)
        return operation(*args, **kwargs or {})


WAITS = {
    "": 2,
    "MODEL.CATQ.GUIDANCE text": 2,
    "MODEL.META_ARCHITECTURE Mask2Former": 2,
    "MODEL.META_ARCHITECTURE Mask2FormerCRF": 2,
    "MODEL.CATQ.GROUNDED True MODEL.GCN.ENABLED True": 3,
    "MODEL.META_ARCHITECTURE CRF": 1,
    "MODEL.META_ARCHITECTURE MLGCN": 1,
    **dict.fromkeys(STAGES, 1),
}


@pytest.mark.parametrize("options", WAITS)
def test_a_step_waits_for_the_costs_and_for_the_losses(split, options, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *args, **keywords: nullcontext())
    monkeypatch.setattr(
        sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda parameter: None
    )
    monkeypatch.setattr("torch.nn.utils.clip_grad._device_has_foreach_support", lambda device: True)
    mode, make = Waits(), torch.tensor
    # A tensor made from a list on the device is a blocking copy, which the dispatcher does not see.
    monkeypatch.setattr(
        torch, "tensor", lambda data, device="cpu", **more: make(data, **more).to(device)
    )
    trainer = step(split, mode, *options.split())
    assert mode.waits == ("to host",) * WAITS[options] and trainer.optimizer.defaults["fused"]


class Operations(TorchDispatchMode):
    device = "cpu"

    def __init__(self):
        super().__init__()
        self.all, self.in_bf16 = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.namespace == "aten" and not operation.is_view:
            self.all.add(operation.name().removeprefix("aten::"))
            if any(getattr(x, "dtype", None) == torch.bfloat16 for x in tree_leaves(args)):
                self.in_bf16.add(operation.overloadpacket.__name__.strip("_"))
        return operation(*args, **kwargs or {})


# PyTorch's own table of the types that each operation takes on CUDA.
# Importing it changes global settings.
WITH_BF16 = """
import json, torch
from torch.testing._internal.common_methods_invocations import op_db
kinds = [lambda op: op.supported_dtypes("cuda"), lambda op: op.supported_backward_dtypes("cuda")]
names = lambda kind: [op.name.split(".")[-1] for op in op_db if torch.bfloat16 in kind(op)]
print(json.dumps([names(kind) for kind in kinds]))
"""
# The table lists these only where it finds such a GPU, or not at all.
ON_AMPERE = {"foreach_copy", "bmm", "convolution", "scaled_dot_product_flash_attention_for_cpu"}
PUBLIC_NAMES = {
    "max_pool2d_with_indices": "max_pool2d",
    "softmax_backward_data": "softmax",
    "to_copy": "to",
    "unsafe_view": "view",
    "upsample_nearest2d": "upsample_nearest",
    "upsample_bilinear2d": "upsample_bilinear",
}


def test_each_operation_has_a_cuda_kernel_in_its_precision(split, monkeypatch):
    monkeypatch.setattr("psg_blip.utils.precision.has_bf16", lambda device: True)
    monkeypatch.setattr(
        torch.Tensor, "is_cpu", False, raising=False
    )  # so that no route for the CPU is taken
    step(split, used := Operations(), "MODEL.CATQ.GROUNDED", True, "MODEL.GCN.ENABLED", True)
    for name in ("Mask2FormerCRF", "MLGCN"):
        step(split, used, "MODEL.META_ARCHITECTURE", name)
    for file in STAGES:
        step(split, used, file)
    text = (
        Path(torchgen.__file__)
        .with_name("packaged")
        .joinpath("ATen/native/native_functions.yaml")
        .read_text()
    )
    functions = {entry["func"].split("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}

    def on_cuda(name):
        entry = functions[name]
        if "structured_delegate" in entry:
            return on_cuda(entry["structured_delegate"])
        keys = {
            key
            for keys in entry.get("dispatch", ["CUDA"])
            for key in keys.replace(",", " ").split()
        }
        return "ufunc_inner_loop" in entry or any(
            key == "CUDA" or key.startswith("Composite") for key in keys
        )

    # On CUDA, the same call picks a fused kernel of its own.
    fused = "_scaled_dot_product_flash_attention_for_cpu"
    assert {name for name in used.all if not on_cuda(name)} == {fused, fused + "_backward"}

    forward, backward = json.loads(python("-c", WITH_BF16).stdout)
    for name in used.in_bf16:
        public = name.removesuffix("_backward").removeprefix("native_")
        listed = backward if name.endswith("_backward") else forward
        assert public in ON_AMPERE or PUBLIC_NAMES.get(public, public) in listed, name
    assert "addmm" in used.in_bf16 and not any("embedding_bag" in name for name in used.in_bf16)
