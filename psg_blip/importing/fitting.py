"""Fitting labels to their photo: its size, its EXIF tag and its edges."""

import math

from psg_blip.data.annotations import MasksIn, size_fault
from psg_blip.data.inspect_photo import InspectedPhoto
from psg_blip.data.orientation import upright_box, upright_pixels
from psg_blip.formats.coco_masks import array_mask
from psg_blip.formats.labels import Box, LabelledPhoto
from psg_blip.structures.masks import RunLengths
from psg_blip.utils.errors import PsgError

from .draft import Draft

EDGE_TOLERANCE = 0.05  # of a side: annotators' boxes may reach this far beyond the photo


def fit_to_photo(draft: Draft, photo: InspectedPhoto, masks_in: MasksIn | None) -> None:
    """Give the labels the photo's size, or refuse them if they do not fit it.

    Boxes and run lengths are turned upright. A panoptic PNG stays as it is, and the draft's
    `masks_in` says how it lies.

    Args:
        draft: is changed in place.
        photo: its photo.
        masks_in: the pixels that the labels were drawn on, if the user or the format says.
    """
    labels = draft.labels
    if labels.size is None:
        masks_in = _pixels_that_boxes_fit(labels, photo, masks_in)
    elif draft.source.has_nominal_sizes:
        if photo.orientation != 1 and not masks_in:
            raise photo.unknown_turn()
        _scale_boxes(labels, labels.size, photo.size_in(masks_in))
    else:
        photo.require_known_turn(masks_in)
        if not masks_in and labels.size == photo.size_in("stored") != photo.size:
            masks_in = "stored"
        photo.require_size(labels.size, masks_in)
    labels.size = photo.size_in(masks_in)

    if photo.orientation == 1:
        return
    if masks_in == "stored" and not labels.png_name:
        _turn_upright(labels, photo)
        masks_in = "upright"
    draft.masks_in = masks_in or "upright"


def size_without_photo(labels: LabelledPhoto) -> tuple[int, int]:
    """The stated (height, width) or, if there is none, the smallest that holds the boxes."""
    size = labels.size
    if size is None:
        boxes = _boxes(labels)
        size = (
            math.ceil(max([1, *(box[3] for box in boxes)])),
            math.ceil(max([1, *(box[2] for box in boxes)])),
        )
    if fault := size_fault(*size):
        raise PsgError(fault)
    return size


def clip_boxes(labels: LabelledPhoto, size: tuple[int, int]) -> None:
    """Cut each box at the photo's edges. A box that lies wholly outside becomes None."""
    height, width = size
    for labelled in labels.objects:
        if labelled.box is None:
            continue
        left, top, right, bottom = labelled.box
        if 0 <= left <= right - 1 <= width - 1 and 0 <= top <= bottom - 1 <= height - 1:
            continue
        columns = _clip_span(left, right, width)
        rows = _clip_span(top, bottom, height)
        labelled.box = (columns[0], rows[0], columns[1], rows[1]) if columns and rows else None


def _clip_span(first: float, second: float, side: int) -> tuple[float, float] | None:
    """The part inside the photo, at least a pixel long. A box may have been drawn backwards."""
    start, end = sorted((first, second))
    if end < 0 or start > side:
        return None
    start = min(max(start, 0), side - 1)
    return start, min(max(end, start + 1), side)


def _boxes(labels: LabelledPhoto) -> list[Box]:
    return [labelled.box for labelled in labels.objects if labelled.box]


def _pixels_that_boxes_fit(
    labels: LabelledPhoto, photo: InspectedPhoto, masks_in: MasksIn | None
) -> MasksIn | None:
    """For a format that gives no size. If the boxes fit a turned photo one way only, that holds."""
    boxes = _boxes(labels)
    outside_upright = _count_outside(boxes, photo.size)
    outside_stored = _count_outside(boxes, photo.size_in("stored"))
    if 2 * min(outside_upright, outside_stored) > len(boxes):
        height, width = photo.size
        raise PsgError(
            f"most of its boxes reach beyond {photo.path}, which is {width}×{height}; "
            "was the photo resized?"
        )
    if outside_upright != outside_stored:
        return "upright" if outside_upright < outside_stored else "stored"
    if photo.orientation != 1 and not masks_in:
        raise photo.unknown_turn()
    return masks_in


def _count_outside(boxes: list[Box], size: tuple[int, int]) -> int:
    max_bottom = (1 + EDGE_TOLERANCE) * size[0]
    max_right = (1 + EDGE_TOLERANCE) * size[1]
    return sum(right > max_right or bottom > max_bottom for _, _, right, bottom in boxes)


def _scale_boxes(labels: LabelledPhoto, old: tuple[int, int], new: tuple[int, int]) -> None:
    y_scale = new[0] / old[0]
    x_scale = new[1] / old[1]
    for labelled in labels.objects:
        if labelled.box:
            left, top, right, bottom = labelled.box
            labelled.box = (left * x_scale, top * y_scale, right * x_scale, bottom * y_scale)


def _turn_upright(labels: LabelledPhoto, photo: InspectedPhoto) -> None:
    for labelled in labels.objects:
        if labelled.box:
            turned = upright_box(list(labelled.box), photo.orientation, *photo.size)
            labelled.box = (turned[0], turned[1], turned[2], turned[3])
        if labelled.mask:
            stored = RunLengths([labelled.mask], photo.size_in("stored")).dense(0)
            labelled.mask = array_mask(upright_pixels(stored, photo.orientation))
    labels.size = photo.size
