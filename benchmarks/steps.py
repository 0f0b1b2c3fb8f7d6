"""A training step on made-up images, for this version of psg-blip or an earlier one."""

from collections.abc import Callable
from typing import Any

import torch
from detectron2.utils.events import EventStorage

Size = tuple[int, int]  # height and width
Sizes = tuple[Size, ...]  # of a batch


def training_step(trainer: Any, workload: Any, sizes: Sizes) -> Callable[[], None]:
    """One call of `trainer.run_step`, on a batch that the module `workload` makes up."""
    batch = []
    for size in sizes:
        image = torch.from_numpy(workload.photo(size)).permute(2, 0, 1)
        batch.append({"image_id": str(size), "image": image, "graph": workload.truth(size)})
    trainer.batches = iter([batch])

    def step() -> None:
        with EventStorage() as trainer.storage:
            trainer.run_step()

    return step
