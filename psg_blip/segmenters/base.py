"""What every segmenter does: a photo goes in, and its segments come out."""

from abc import ABC, abstractmethod

import numpy as np

from psg_blip.data.records import Record
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import RunLengths
from psg_blip.utils.errors import PsgError


class PhotoSegmenter(ABC):
    """The work has two steps, so that one photo can be prepared while another is segmented."""

    def __call__(self, photo: np.ndarray) -> SceneGraph:
        """From (H, W, 3) uint8 RGB to a graph with no edges. Its masks are disjoint, at (H, W)."""
        return self.segment(self.prepare(photo))

    @abstractmethod
    def prepare(self, photo: np.ndarray) -> Record:
        """The networks' input for an (H, W, 3) uint8 RGB photo, with its "height" and "width"."""

    @abstractmethod
    def segment(self, sample: Record) -> SceneGraph:
        """The segments of a prepared photo."""

    def classify(self, sample: Record, masks: RunLengths) -> SceneGraph:
        """Name given masks.

        Args:
            sample: what `prepare` gave.
            masks: disjoint, at the photo's own size.

        Returns:
            A graph with no edges, in which each mask has a class and a score.
        """
        raise PsgError("only the default segmenter names given masks, and these have no labels")
