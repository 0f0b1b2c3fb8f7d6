"""Each photo's panoptic PNG: checked if the labels bring one, and painted if they do not.

A new PNG is named by a hash of everything that it is made from. So an import that is run again
after a stop finds the PNGs that it has made, and never takes one that other labels gave.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
from pycocotools import mask as coco
from scipy.ndimage import find_objects

from psg_blip.data.check import read_listed_masks, turned_photos_notice
from psg_blip.data.images import read_id_map, write_id_map
from psg_blip.data.inspect_photo import InspectedPhoto, inspect_photo
from psg_blip.formats.coco_file import corners
from psg_blip.formats.labels import LabelledObject
from psg_blip.structures.masks import RunLengths
from psg_blip.utils.errors import PsgError, errors_at, first_few
from psg_blip.utils.files import partial_path
from psg_blip.utils.progress import THREADS, in_parallel, with_progress

from .box_masks import BoxMasks
from .draft import Draft
from .fitting import clip_boxes, fit_to_photo, size_without_photo
from .locating import path_from_root
from .options import ImportOptions
from .stuff_parts import first_parts, move_relations

PAINTING_VERSION = 1  # raise it when the same labels would give another PNG
MAX_ERRORS = 10  # a long import stops here, and does not go on to its end
MAX_STEM_LENGTH = 40


@dataclass
class _Outcome:
    """What happened to one photo."""

    error: str = ""
    covered: str = ""  # describes the objects that have no pixel
    joined: set[str] = field(default_factory=set)  # the stuff classes that were in several parts
    counts: Counter[str] = field(default_factory=Counter)


def add_masks(
    drafts: list[Draft], stuff: Collection[str], options: ImportOptions, notices: list[str]
) -> None:
    """Read each photo once, fit its labels to it, and check or make its PNG.

    A draft with no photo keeps only its boxes. Afterwards each draft has a size, and each object
    has an id from 1. Where a format has `stuff` in parts, those become one segment.
    """
    counts: Counter[str] = Counter()
    for draft in with_progress([draft for draft in drafts if not draft.photo_path], "boxes"):
        counts["sizeless"] += draft.labels.size is None or draft.source.has_nominal_sizes
        with errors_at(draft.place):
            draft.labels.size = size_without_photo(draft.labels)
        counts.update(_drop_boxes_outside(draft))
        _keep_only_boxes(draft)

    with_photo = [draft for draft in drafts if draft.photo_path]
    outcomes = _MaskMaker(stuff, options).run(with_photo)
    for outcome in outcomes:
        counts.update(outcome.counts)

    if covered := [outcome.covered for outcome in outcomes if outcome.covered]:
        notices.append(
            "these segments are empty, or others cover them wholly, so they are left out: "
            + first_few(covered)
        )
    if joined := {name for outcome in outcomes for name in outcome.joined}:
        notices.append(
            "these classes are stuff, so the regions of each in a photo become one segment "
            f"(--thing NAME keeps them apart): {first_few(sorted(joined))}"
        )
    if counts["between parts"]:
        notices.append(
            f"{counts['between parts']} relations are between regions of one stuff class, so they "
            "are left out"
        )
    if counts["objects"]:
        notices.append(
            f"{counts['objects']} boxes lie outside their photos, so they are left out, with "
            f"{counts['relations']} relations"
        )
    if counts["sizeless"]:
        notices.append(
            f"{counts['sizeless']} records have no photo and no size, so their sizes are guessed"
        )
    if counts["reused"]:
        notices.append(f"{counts['reused']} PNGs in {options.new_masks} are from an earlier run")
    if turned := [draft.photo_path for draft in with_photo if draft.masks_in]:
        notices.append(turned_photos_notice(turned))


class _MaskMaker:
    """Does the work of `add_masks` for the drafts that have a photo."""

    def __init__(self, stuff: Collection[str], options: ImportOptions) -> None:
        self.stuff = set(stuff)
        self.options = options
        self.box_masks = BoxMasks(options.device)

    def run(self, drafts: list[Draft]) -> list[_Outcome]:
        threads = THREADS
        if any(map(self._needs_model, drafts)):
            self.box_masks.load()
            threads = 1  # the model uses all the cores by itself
        outcomes = []
        errors = []
        for outcome in in_parallel(self._try, drafts, "photos", threads):
            outcomes.append(outcome)
            if outcome.error:
                errors.append(outcome.error)
            if len(errors) == MAX_ERRORS:
                break
        if not errors:
            return outcomes
        if not any(draft.source.needs_photos for draft in drafts):
            errors.append("if you remove such a photo, its record keeps its boxes")
        raise PsgError("; ".join(errors))

    def _needs_model(self, draft: Draft) -> bool:
        return not self.options.boxes_only and _lacks_masks(draft)

    def _try(self, draft: Draft) -> _Outcome:
        outcome = _Outcome()
        try:
            self._add_masks(draft, outcome)
        except PsgError as error:
            outcome.error = f"{draft.place}: {error}"
        return outcome

    def _add_masks(self, draft: Draft, outcome: _Outcome) -> None:
        path = self.options.image_root / draft.photo_path
        photo = inspect_photo(path, keep_pixels=self._needs_model(draft))
        fit_to_photo(draft, photo, self.options.masks_in or draft.source.masks_in)
        if draft.png_path:
            self._check_given_png(draft, photo, outcome)
            return

        outcome.counts.update(_drop_boxes_outside(draft))
        if self.options.boxes_only and _lacks_masks(draft):
            _keep_only_boxes(draft)
        elif draft.labels.objects:
            self._make_png(draft, photo, outcome)

    def _check_given_png(self, draft: Draft, photo: InspectedPhoto, outcome: _Outcome) -> None:
        """If classes were left out, a copy of the PNG has void in their place."""
        unwanted_ids = list(draft.dropped_ids)
        pixels, absent_ids = read_listed_masks(
            self.options.image_root / draft.png_path,
            draft.labels.id,
            photo.size_in(draft.masks_in),
            draft.segment_ids() + unwanted_ids,
        )
        outcome.covered = _drop_covered(draft, lambda labelled: labelled.id not in absent_ids)
        if unwanted_ids and draft.labels.objects:
            pixels = np.where(np.isin(pixels, unwanted_ids), 0, pixels)
            path = self._new_png(draft, pixels.shape, pixels.tobytes())
            _write_png(path, pixels)
            draft.png_path = path_from_root(path, self.options.image_root)

    def _make_png(self, draft: Draft, photo: InspectedPhoto, outcome: _Outcome) -> None:
        objects = draft.labels.objects
        ingredients = [photo.size, [(labelled.box, labelled.mask) for labelled in objects]]
        if photo.pixels is not None and _lacks_masks(draft):
            draft.masks_by = self.box_masks.name
            ingredients += [draft.masks_by, photo.pixels.tobytes()]
        first_part = first_parts(
            draft.labels, self.stuff if draft.source.has_stuff_in_parts else ()
        )
        later_parts = [objects[index] for index, first in enumerate(first_part) if first != index]
        if later_parts:
            ingredients.append(first_part)
            outcome.joined = {part.name for part in later_parts}
            outcome.counts["between parts"] = move_relations(draft.labels, first_part)
        path = self._new_png(draft, *ingredients)

        pixels = _read_earlier_png(path)
        outcome.counts["reused"] += pixels is not None
        if pixels is None:
            pixels = self._paint(objects, first_part, photo)
            _write_png(path, pixels)
        draft.png_path = path_from_root(path, self.options.image_root)

        areas = np.bincount(pixels.ravel(), minlength=len(objects) + 1)[1:]
        windows = find_objects(pixels, len(objects))
        for labelled, area, window in zip(objects, areas.tolist(), windows, strict=True):
            labelled.area = area
            if window and (labelled.mask or labelled.name in outcome.joined):
                rows, columns = window
                labelled.box = (columns.start, rows.start, columns.stop, rows.stop)
            labelled.mask = None
        draft.keep_objects(lambda labelled: all(labelled is not part for part in later_parts))
        outcome.covered = _drop_covered(draft, lambda labelled: bool(labelled.area))
        # Only now, as the message above gives the ids of the user's file.
        for number, labelled in enumerate(objects, 1):
            labelled.id = number

    def _paint(
        self, objects: list[LabelledObject], first_part: list[int], photo: InspectedPhoto
    ) -> np.ndarray:
        """(H, W): `first_part` of each pixel's object + 1, or 0. A smaller mask lies on top."""
        masks = [labelled.mask for labelled in objects]
        boxes = {
            index: labelled.box
            for index, labelled in enumerate(objects)
            if labelled.box and not labelled.mask
        }
        if boxes and photo.pixels is not None:
            made = self.box_masks(photo.pixels, list(boxes.values()))
            for index, mask in zip(boxes, made, strict=True):
                masks[index] = mask

        run_lengths = RunLengths(masks, photo.size)
        largest_first = np.argsort(-run_lengths.areas(), kind="stable")
        segment_ids = np.array(first_part)[largest_first] + 1
        return np.append(0, segment_ids)[run_lengths[largest_first].paint()]

    def _new_png(self, draft: Draft, *ingredients: object) -> Path:
        digest = hashlib.sha256(msgspec.msgpack.encode([PAINTING_VERSION, *ingredients]))
        stem = Path(draft.photo_path).stem[:MAX_STEM_LENGTH]
        return self.options.new_masks / f"{stem}-{digest.hexdigest()[:16]}.png"


def _lacks_masks(draft: Draft) -> bool:
    return not draft.png_path and any(not labelled.mask for labelled in draft.labels.objects)


def _drop_boxes_outside(draft: Draft) -> Counter[str]:
    assert draft.labels.size is not None
    clip_boxes(draft.labels, draft.labels.size)
    return draft.keep_objects(lambda labelled: labelled.box or labelled.mask)


def _keep_only_boxes(draft: Draft) -> None:
    for number, labelled in enumerate(draft.labels.objects, 1):
        labelled.id = number
        if labelled.mask:
            labelled.box = corners(*coco.toBbox(labelled.mask).tolist())
            labelled.mask = None


def _drop_covered(draft: Draft, is_visible: Callable[[LabelledObject], bool]) -> str:
    """Drop the objects that have no pixel, and describe them."""
    hidden = [labelled for labelled in draft.labels.objects if not is_visible(labelled)]
    if not hidden:
        return ""
    ids = [labelled.name if labelled.id is None else labelled.id for labelled in hidden]
    dropped = draft.keep_objects(is_visible)
    return f"ids {ids} of {draft.photo_path} ({dropped['relations']} relations)"


def _read_earlier_png(path: Path) -> np.ndarray | None:
    """None if there is none, or if a power cut has damaged it."""
    with suppress(PsgError):
        return read_id_map(path)
    return None


def _write_png(path: Path, pixels: np.ndarray) -> None:
    partial = partial_path(path)
    write_id_map(partial, pixels)
    partial.replace(path)
