"""The product's models, through Predictor and the trainer of train_net.py, with random weights."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model

from psg_blip.checkpoint import save_checkpoint
from psg_blip.config import set_vocabulary
from psg_blip.engine.trainer import Trainer
from psg_blip.layers.mask_resizing import Frame
from psg_blip.modeling.base.label_table import LabelTable
from psg_blip.modeling.mask2former.predictions import Predictions
from psg_blip.predictor import Predictor
from psg_blip.settings import load_config
from psg_blip.structures import SceneGraph
from psg_blip.utils.precision import has_bf16

from . import workload
from .steps import Size, Sizes, training_step


def config(file: str, device: str, options: list[str]) -> CfgNode:
    """A config with a random BLIP-2, and a vocabulary of OpenPSG's size."""
    cfg = load_config(file, ["MODEL.DEVICE", device, "MODEL.BLIP2.WEIGHTS", "", *options])
    set_vocabulary(cfg, workload.VOCABULARY)
    return cfg


def precision(mixed: bool, device: str) -> str:
    """The precision that a setting for mixed precision gives on this device."""
    return "bf16" if mixed and has_bf16(torch.device(device)) else "fp32"


def fill_labels[M: torch.nn.Module](model: M) -> M:
    """Random word vectors, which take the same time as any."""
    for table in (module for module in model.modules() if isinstance(module, LabelTable)):
        table.load_state_dict({"vectors": torch.randn_like(table.vectors) / 20}, strict=False)
    return model


@contextmanager
def random_checkpoint(cfg: CfgNode) -> Iterator[Path]:
    """A temporary checkpoint of the config's model, with random weights."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pth")
        save_checkpoint(path, fill_labels(build_model(cfg)), cfg)
        yield path


class Inference:
    """`Predictor`, from an array to a graph.

    Args:
        file: a config.
        device: "cpu" or "cuda".
        options: overrides of the config.
        resize: whether the photo is resized as the config says. Otherwise it keeps its size.
    """

    def __init__(self, file: str, device: str, options: list[str], resize: bool = False) -> None:
        keep_size = [] if resize else ["INPUT.MIN_SIZE_TEST", "0"]
        cfg = config(file, device, options + keep_size)
        with random_checkpoint(cfg) as path:
            self.predictor = Predictor(path, device, top_k=None, threshold=0)
        self.precision = precision(cfg.TEST.AMP, device)
        postprocess = self.predictor.model.postprocess

        def plant_and_postprocess(predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
            return postprocess(workload.plant(predictions, index, frame.resized), index, frame)

        self.predictor.model.postprocess = plant_and_postprocess

    def prepare(self, size: Size) -> Callable[[], object]:
        photo = workload.photo(size)
        workload.mask_logits(size, self.predictor.model.device)  # it is cached, and so not timed

        def predict() -> dict[str, int]:
            graph = self.predictor(photo)
            return {"segments": len(graph.labels), "triplets": len((graph.unmerged or graph).edges)}

        return predict


class ManyPhotos(Inference):
    """`Predictor.each` on photos of these sizes: as a list, or as a stream, one at a time."""

    def __init__(self, file: str, device: str, options: list[str], as_list: bool) -> None:
        super().__init__(file, device, options)
        self.as_list = as_list

    def prepare(self, sizes: Sizes) -> Callable[[], object]:  # type: ignore[override]
        photos = [workload.photo(size) for size in sizes]
        return lambda: list(self.predictor.each(photos if self.as_list else iter(photos)))


class Training:
    """A whole step of the trainer: text guidance, matching, losses, clipping and the optimiser."""

    def __init__(self, file: str, device: str, options: list[str]) -> None:
        one_step = ["SOLVER.MAX_ITER", "1", "DATALOADER.NUM_WORKERS", "0"]
        cfg = config(file, device, one_step + options)
        model = fill_labels(build_model(cfg))
        model.prepare_training()
        self.trainer = Trainer(cfg, model, [{"height": 1, "width": 1}])
        self.precision = precision(cfg.SOLVER.AMP.ENABLED, device)

    def prepare(self, sizes: Sizes) -> Callable[[], None]:
        return training_step(self.trainer, workload, sizes)
