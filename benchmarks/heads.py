"""What the CRF and the GCN classifier add to a model, with random weights."""

from collections.abc import Callable

import numpy as np
import torch
from detectron2.modeling import build_model

from psg_blip.modeling.ml_gcn.classifier import label_classifier
from psg_blip.structures.masks import IdMap
from psg_blip.utils.precision import mixed_precision

from . import workload
from .models import config, fill_labels, precision
from .steps import Size

CALLS = 1000


class CrfHead:
    """From the feature maps and the masks to a graph: pooling, mean field and ranking."""

    def __init__(self, file: str, device: str, segments: int) -> None:
        cfg = config(file, device, ["MODEL.META_ARCHITECTURE", "Mask2FormerCRF"])
        self.model = fill_labels(build_model(cfg)).eval()
        self.segments = segments
        self.amp = cfg.TEST.AMP
        self.precision = precision(self.amp, device)

    @torch.no_grad()
    def prepare(self, size: Size) -> Callable[[], object]:
        model = self.model
        photo = torch.from_numpy(workload.photo(size)).permute(2, 0, 1)
        with mixed_precision(model.device, self.amp):
            levels, _ = model.encode(model.images([{"image": photo}]))
        y, x = np.indices(size)
        across = self.segments // 5
        pixels = (y * 5 // size[0] * across + x * across // size[1] + 1).astype(np.int32)
        masks = IdMap(np.asfortranarray(pixels), np.arange(1, self.segments + 1))
        return torch.no_grad()(
            lambda: {"segments": len(model.crf.relate(levels, size, masks).labels)}
        )


class Classifier:
    """CALLS calls of a predicate head's last layer, on all the queries."""

    precision = "fp32"

    def __init__(self, file: str, device: str, gcn: bool) -> None:
        cfg = config(file, device, ["MODEL.GCN.ENABLED", str(gcn)])
        count = len(workload.VOCABULARY.predicates)
        self.layer = fill_labels(
            label_classifier(cfg.MODEL, "predicates", count, cfg.MODEL.DIM, none=True)
        )
        self.layer.to(device).eval()
        self.queries = torch.randn(cfg.MODEL.DECODER.SLOTS, cfg.MODEL.DIM, device=device)

    def prepare(self, item: None) -> Callable[[], object]:
        return torch.no_grad()(lambda: sum(len(self.layer(self.queries)) for _ in range(CALLS)))
