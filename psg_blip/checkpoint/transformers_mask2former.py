"""Opens a Mask2Former that transformers saved as if it were a checkpoint of our `Mask2Former`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from psg_blip.config import CONFIGS
from psg_blip.config.layers import load_config
from psg_blip.config.nodes import assign
from psg_blip.data.coco import COCO
from psg_blip.modeling.mask2former.convert_transformers import (
    from_transformers,
    transformers_settings,
    unsupported_option,
)
from psg_blip.modeling.pretrained.loading import load_pretrained
from psg_blip.structures import Vocabulary, plain_name
from psg_blip.utils.downloads import quiet_transformers
from psg_blip.utils.errors import PsgError

from . import packed


def is_transformers_mask2former(source: str) -> bool:
    """Whether `source` is the folder or the hub name of one of transformers' Mask2Formers."""
    if not packed.is_packed(source):
        return False
    if Path(source).is_dir() and not Path(source, packed.CONFIG).is_file():
        return False
    return packed.read_manifest(source).get("model_type") == "mask2former"


def fits_our_mask2former(config: dict[str, Any]) -> bool:
    """Whether a config.json describes a Mask2Former of transformers that our model can hold."""
    return config.get("model_type") == "mask2former" and not unsupported_option(config)


def read_transformers_mask2former(source: str) -> dict[str, Any]:
    """Read and convert the model.

    Args:
        source: a folder that `save_pretrained` wrote, or a name on the hub.

    Returns:
        The "config" (as YAML), the "vocabulary" and the "model" (a state dict), as a checkpoint
        holds them.
    """
    from transformers import Mask2FormerForUniversalSegmentation

    if reason := unsupported_option(packed.read_manifest(source)):
        raise PsgError(
            f"{source} does not fit our Mask2Former: its {reason}. "
            "It still works as `predict --segmenter`"
        )
    model = load_pretrained(Mask2FormerForUniversalSegmentation, source)

    state = from_transformers(model)
    vocabulary, class_indices = vocabulary_of_labels(model.config.id2label)
    rows = [*np.argsort(class_indices).tolist(), len(class_indices)]  # "no object" stays last
    for key in ("decoder.class_head.weight", "decoder.class_head.bias"):
        state[key] = state[key][:, rows]

    cfg = load_config(CONFIGS / "mask2former_swin_tiny.yaml", ["MODEL.WEIGHTS", ""])
    assign(cfg, transformers_settings(model.config))
    if (processor := load_image_processor(source)) is not None:
        _take_normalisation(processor, cfg)
        # The official COCO models were scored at 800 × 1333, whatever their processors say.
        if vocabulary.classes != COCO.classes:
            _take_test_size(processor, cfg)
    return {"config": cfg.dump(), "vocabulary": asdict(vocabulary), "model": state}


def vocabulary_of_labels(id2label: dict[int, str]) -> tuple[Vocabulary, np.ndarray]:
    """Make a vocabulary of the classes of a transformers model.

    Its config does not say what is stuff, so a class is stuff if COCO has it as stuff.

    Args:
        id2label: the name of each of the model's C classes.

    Returns:
        The vocabulary, in which the things come first; and (C,), the index that each of the
        model's classes has in it.
    """
    names = [id2label[index] for index in range(len(id2label))]
    if names == [f"LABEL_{index}" for index in range(len(COCO.classes))]:
        names = list(COCO.classes)  # a COCO panoptic model that was saved without its names
    coco_stuff = {plain_name(name) for name in COCO.stuff}
    is_stuff = np.array([plain_name(name.strip().casefold()) in coco_stuff for name in names])
    order = np.argsort(is_stuff, kind="stable")
    ordered = tuple(names[index] for index in order)
    num_things = np.count_nonzero(~is_stuff)
    return Vocabulary(ordered[:num_things], ordered[num_things:], ()), np.argsort(order)


def load_image_processor(source: str) -> Any:
    """The image processor of a transformers model, or None if its folder has none."""
    from transformers import AutoImageProcessor

    if Path(source).is_dir() and not any(Path(source).glob("*processor_config.json")):
        return None
    try:
        with quiet_transformers():
            return AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise PsgError(f"cannot load the image processor of {source}: {error}") from None


def _take_normalisation(processor: Any, cfg: CfgNode) -> None:
    """The processor's mean and deviation are for rescaled pixels, and ours for 0 to 255."""
    scale = processor.rescale_factor if processor.do_rescale else 1
    mean = processor.image_mean if processor.do_normalize else 0
    std = processor.image_std if processor.do_normalize else 1
    cfg.MODEL.PIXEL_MEAN = (np.broadcast_to(mean, 3) / scale).round(4).tolist()
    cfg.MODEL.PIXEL_STD = (np.broadcast_to(std, 3) / scale).round(4).tolist()


def _take_test_size(processor: Any, cfg: CfgNode) -> None:
    """Resize photos to the processor's short side. They always keep their aspect ratio."""
    size = processor.size
    if size.get("shortest_edge"):
        cfg.INPUT.MIN_SIZE_TEST = size["shortest_edge"]
        cfg.INPUT.MAX_SIZE_TEST = size.get("longest_edge") or cfg.INPUT.MAX_SIZE_TEST
    elif size.get("height"):
        cfg.INPUT.MIN_SIZE_TEST = min(size["height"], size["width"])
