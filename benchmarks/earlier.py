"""The models of an earlier checkout of psg-blip, through that checkout's own benchmark code."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from .steps import Sizes, training_step


def _models_of(checkout: Path) -> ModuleType:
    """Its benchmark's module `models`. This process must not have imported psg_blip yet."""
    assert "psg_blip" not in sys.modules
    sys.path.insert(0, str(checkout.resolve()))
    if not (checkout / "benchmarks").is_dir():
        return import_module("psg_blip.benchmark.models")
    sys.modules["benchmarks"].__path__.insert(0, str(checkout.resolve() / "benchmarks"))
    return import_module("benchmarks.models")


def earlier_inference(checkout: Path, file: str, device: str, options: list[str]) -> Any:
    """That checkout's `Inference`."""
    return _models_of(checkout).Inference(file, device, options)


class EarlierTraining:
    """That checkout's `Training`, with a whole batch in each call of the model."""

    def __init__(self, checkout: Path, file: str, device: str, options: list[str]) -> None:
        self.models = _models_of(checkout)
        self.side = self.models.Training(file, device, [*options, "SOLVER.IMS_PER_FORWARD", "8"])
        self.precision = self.side.precision

    def prepare(self, sizes: Sizes) -> Callable[[], None]:
        return training_step(self.side.trainer, self.models.workload, sizes)
