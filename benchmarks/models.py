"""The product's models, through Predictor and the trainer of train_net.py, with random weights."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from psg_blip.checkpoint import save_checkpoint
from psg_blip.config import set_vocabulary
from psg_blip.engine.trainer import Trainer
from psg_blip.modeling.base.label_table import LabelTable
from psg_blip.predictor import Predictor
from psg_blip.settings import load_config
from psg_blip.utils.precision import has_bf16

from . import workload


def config(file: str, device: str, options: list[str]) -> CfgNode:
    cfg = load_config(file, ["MODEL.DEVICE", device, "MODEL.BLIP2.WEIGHTS", "", *options])
    set_vocabulary(cfg, workload.VOCABULARY)
    return cfg


def precision(mixed: bool, device: str) -> str:
    return "bf16" if mixed and has_bf16(torch.device(device)) else "fp32"


def fill_labels[M: torch.nn.Module](model: M) -> M:
    """Random word vectors, which take the same time as any."""
    for table in (module for module in model.modules() if isinstance(module, LabelTable)):
        table.load_state_dict({"vectors": torch.randn_like(table.vectors) / 20}, strict=False)
    return model


@contextmanager
def random_checkpoint(cfg: CfgNode) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        save_checkpoint(path := Path(folder, "model.pth"), fill_labels(build_model(cfg)), cfg)
        yield path


class Inference:
    """An array in, a graph out."""

    def __init__(self, file: str, device: str, options: list[str], resize: bool = False) -> None:
        cfg = config(file, device, options + ([] if resize else ["INPUT.MIN_SIZE_TEST", "0"]))
        with random_checkpoint(cfg) as path:
            self.predictor = Predictor(path, device, top_k=None, threshold=0)
        self.precision, model = precision(cfg.TEST.AMP, device), self.predictor.model
        finish = model.postprocess
        model.postprocess = lambda found, index, frame: finish(
            workload.plant(found, frame.resized), index, frame
        )

    def prepare(self, size: workload.Size) -> Callable[[], object]:
        photo = workload.photo(size)
        workload.mask_logits(size, self.predictor.model.device)

        def predict() -> dict[str, int]:
            graph = self.predictor(photo)
            return {"segments": len(graph.labels), "triplets": len((graph.unmerged or graph).edges)}

        return predict


class Training:
    """A whole step on one image: text guidance, matching, losses, clipping and the optimiser."""

    def __init__(self, file: str, device: str, options: list[str]) -> None:
        cfg = config(
            file, device, ["SOLVER.MAX_ITER", "1", "DATALOADER.NUM_WORKERS", "0", *options]
        )
        self.trainer = Trainer(cfg, fill_labels(build_model(cfg)), [{}])
        self.precision = precision(cfg.SOLVER.AMP.ENABLED, device)

    def prepare(self, size: workload.Size) -> Callable[[], None]:
        image = torch.from_numpy(workload.photo(size)).permute(2, 0, 1)
        self.trainer.batches = iter(
            [[{"image_id": str(size), "image": image, "graph": workload.truth(size)}]]
        )

        def step() -> None:
            with EventStorage() as self.trainer.storage:
                self.trainer.run_step()

        return step
