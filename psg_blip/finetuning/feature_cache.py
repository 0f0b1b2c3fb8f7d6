"""The frozen networks' outputs, kept on disk, so that they are computed once for each photo."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from psg_blip.segmenters.networks import MODELS, FrozenNetworks, PhotoFeatures, Things
from psg_blip.utils.files import written_whole

VERSION = 1  # part of each file's name. Raise it when the networks' outputs change
SAM_LEVELS = ("sam_stride_4", "sam_stride_8", "sam_stride_16")


class FeatureCache:
    """Runs the frozen networks, unless a folder already holds their outputs for the photo.

    A file is named after the photo's pixels. So a photo that was moved is found again, and one
    that was edited is not. Features are stored in 16 bits.

    Args:
        folder: where the files are kept.
        networks: compute what the folder lacks.
    """

    def __init__(self, folder: Path, networks: FrozenNetworks) -> None:
        self.folder = folder
        self.networks = networks

    def patches(self, photo: np.ndarray) -> Tensor:
        """DINOv2's (rows, columns, FEATURE_DIM) features of a prepared photo, on the CPU."""

        def compute() -> dict[str, Tensor]:
            return {"patches": self.networks.patch_encoder(photo).half()}

        return self._cached(photo, "patches", compute)["patches"]

    def features(self, photo: np.ndarray, keep_embedding: bool) -> PhotoFeatures:
        """All the networks' outputs for a prepared photo.

        Args:
            photo: (H, W, 3) uint8 RGB, at the working size.
            keep_embedding: whether to store SAM's embedding too. It takes 5 MB, and only new
                classes of things need it.
        """

        def compute() -> dict[str, Tensor]:
            things, embedding = self.networks.find_things(photo)
            tensors = {name: torch.from_numpy(array) for name, array in things._asdict().items()}
            if keep_embedding and embedding:
                for name, level in zip(SAM_LEVELS, embedding, strict=True):
                    tensors[name] = level.half()
            return tensors

        stored = self._cached(photo, "things", compute)
        return PhotoFeatures(
            things=Things(*(stored[name].numpy() for name in Things._fields)),
            patches=self.patches(photo).to(self.networks.device),
            sam_embedding=[stored[name] for name in SAM_LEVELS if name in stored],
        )

    def _cached(
        self, photo: np.ndarray, kind: str, compute: Callable[[], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        revisions = [model.revision for model in MODELS]
        digest = hashlib.sha256(repr((revisions, photo.shape)).encode() + photo.tobytes())
        path = self.folder / f"{digest.hexdigest()[:32]}.{kind}.v{VERSION}.safetensors"
        with suppress(OSError, SafetensorError):  # a missing or damaged file is made again
            return load_file(path)
        tensors = {name: tensor.cpu().contiguous() for name, tensor in compute().items()}
        with written_whole(path) as file:
            file.write(save(tensors))
        return tensors
