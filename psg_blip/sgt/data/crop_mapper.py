"""Training pairs for the layout and image stages: a crop is the photo, and the whole its canvas."""

import cv2
import numpy as np
from detectron2.config import CfgNode

from psg_blip.data.augmentation import flips, handed_predicates
from psg_blip.data.box_mapper import record_boxes
from psg_blip.data.catalog import model_vocabulary
from psg_blip.data.images import resize_photo
from psg_blip.data.records import Record, Split, record_id_map, record_photo, true_graph
from psg_blip.structures.masks import IdMap
from psg_blip.utils.errors import PsgError

from .canvas import Margins, canvas_sample, reaches_beyond, select_nodes
from .seeding import scoring_rng

MAX_CROP_FRACTION = 0.9  # of a side that is cropped
# Whether a crop loses width and whether it loses height, with the probability of each case.
CROPPED_AXES = np.array([(1, 0), (0, 1), (1, 1)])
CROPPED_AXES_PROBS = (1 / 2, 1 / 6, 1 / 3)


def true_boxes(record: Record) -> np.ndarray:
    """(N, 4) XYXY in 0…1: the annotated boxes or, if there are none, those of the masks."""
    scale = (record["width"], record["height"]) * 2
    return (record_boxes(record) / scale).clip(0, 1).astype(np.float32)


class CropMapper:
    """Puts a random crop of a photo on a canvas that is the whole photo.

    Args:
        cfg: the config.
        split: the dataset, if the samples are for scoring. Then nothing is flipped.
    """

    def __init__(self, cfg: CfgNode, split: Split | None = None) -> None:
        self.vocabulary = model_vocabulary(cfg)
        self.input_cfg = cfg.INPUT
        self.flips = flips(cfg) and split is None
        self.handed_predicates = handed_predicates(self.vocabulary)
        self.min_fraction = cfg.INPUT.CROP.LEAST_SHARE
        if not 0 < self.min_fraction <= MAX_CROP_FRACTION:
            raise PsgError(
                f"INPUT.CROP.LEAST_SHARE must be over 0 and at most {MAX_CROP_FRACTION}, "
                f"not {self.min_fraction}"
            )

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        """Make a sample.

        Args:
            record: of the dataset.
            rng: for training. Without it the sample is for scoring, and its crop never varies.

        Returns:
            The keys of `canvas_sample`, with the true (N, 4) "boxes", the (3, H, W)
            "target_image" and a "seed". For scoring it also has, in the original pixels, the crop
            as "photo", its "margins" and the "whole_photo".
        """
        is_scoring = rng is None
        rng = rng or scoring_rng(record)
        whole_photo = record_photo(record)
        masks = record_id_map(record)
        id_map = masks.pixels
        boxes = true_boxes(record)
        if self.flips and rng.random() < 0.5 and self._may_flip(record):
            whole_photo = cv2.flip(whole_photo, 1)
            id_map = cv2.flip(id_map, 1)
            boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]

        margins = self._draw_margins(id_map.shape, rng)
        window = margins.window(id_map.shape)
        graph = true_graph(record, self.vocabulary, IdMap(id_map[window], masks.ids))
        sample = canvas_sample(whole_photo[window], graph, margins, self.input_cfg)
        target_image = resize_photo(whole_photo, sample["image"].shape[1:])
        sample |= {
            "image_id": record["image_id"],
            "boxes": boxes,
            "target_image": target_image.transpose(2, 0, 1),
            "seed": int(rng.integers(2**31)),
        }
        if is_scoring:
            sample |= {"photo": whole_photo[window], "margins": margins, "whole_photo": whole_photo}

        # A node that others cover entirely has no pixel either, but it is not beyond the frame.
        is_covered = sample["is_new"] & ~reaches_beyond(boxes, sample["window"])
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
        return select_nodes(sample, np.flatnonzero(has_area & ~is_covered))

    def _may_flip(self, record: Record) -> bool:
        """A flip would make a predicate such as "left of" false."""
        return self.handed_predicates.isdisjoint(relation[2] for relation in record["relations"])

    def _draw_margins(self, size: tuple[int, ...], rng: np.random.Generator) -> Margins:
        """What a crop leaves out of a photo of this height and width."""
        is_cropped = CROPPED_AXES[rng.choice(len(CROPPED_AXES), p=CROPPED_AXES_PROBS)]
        kept_fractions = rng.uniform(self.min_fraction, MAX_CROP_FRACTION, 2)
        lost = (is_cropped * (1 - kept_fractions) * size[::-1]).astype(int)  # along x and y
        # The clipping takes it all from one side a third of the time.
        left_and_top = np.rint(lost * rng.uniform(-0.25, 1.25, 2).clip(0, 1)).astype(int)
        return Margins(*left_and_top.tolist(), *(lost - left_and_top).tolist())
