"""Masks from another segmenter: arrays, a folder of .npz files, or a COCO panoptic file."""

import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from psg_blip.structures.masks import IdMap, RunLengths
from psg_blip.utils.errors import PsgError

from .annotations import decode_json
from .images import read_id_map

MOST_MASKS, MOST_ARRAY_BYTES = 500, 2**31
Labels = Sequence[str | int] | Mapping[int, str | int] | np.ndarray


class Given(NamedTuple):
    masks: RunLengths
    labels: list[str | int] | None


def from_arrays(masks: Any, labels: Labels | None, size: tuple[int, ...]) -> Given:
    """From (N, H, W) masks, of which the smaller lies on top; or an (H, W) map of ids, where 0 and less are void.

    A map's masks are in the order of their ids, and its labels may be a dict by id.
    """
    try:
        array = np.asarray(masks.detach().cpu() if isinstance(masks, torch.Tensor) else masks)
    except (ValueError, TypeError) as error:
        raise PsgError(f"the masks are not arrays of one size: {error}") from None
    array = array.reshape(0, *size) if array.shape == (0,) else array
    if array.ndim not in (2, 3) or array.shape[-2:] != size or array.dtype.kind not in "biuf":
        raise PsgError(
            f"the masks are {array.shape} {array.dtype}, but the upright photo needs {size}, or N of those"
        )
    ids = np.unique(array[array > 0]) if array.ndim == 2 else np.arange(1, len(array) + 1)
    if array.ndim == 2 and array.dtype.kind == "f":
        raise PsgError("a map of ids must hold integers")
    _check_count(len(ids))
    if isinstance(labels, Mapping):
        if array.ndim == 3 or set(ids.tolist()) - labels.keys():
            raise PsgError("a dict of labels needs a map of ids, and an entry for each id in it")
        labels = [labels[number] for number in ids.tolist()]
    return Given(
        IdMap(array if array.ndim == 2 else _stacked(array), ids).run_lengths(),
        _listed(labels, len(ids)),
    )


def _stacked(masks: np.ndarray) -> np.ndarray:
    pixels = np.zeros(masks.shape[1:], np.int32)
    for index in np.argsort([-np.count_nonzero(mask) for mask in masks], kind="stable"):
        mask = masks[index]
        if mask.dtype != bool and not ((mask == 0) | (mask == 1) | (mask == 255)).all():
            raise PsgError(f"mask {index} holds other values than 0 and 1; threshold it first")
        pixels[mask != 0] = index + 1
    return pixels


def _listed(labels: Any, count: int) -> list[str | int] | None:
    if labels is None:
        return None
    listed: list[Any] | None = (
        [x.item() if isinstance(x, np.generic | torch.Tensor) else x for x in labels]
        if np.ndim(labels) == 1
        else None
    )
    if (
        listed is None
        or len(listed) != count
        or not all(type(x) is int or (type(x) is str and x.strip()) for x in listed)
    ):
        raise PsgError(
            f"there are {count} masks, so the labels must be {count} names or indices, not {labels!r:.80}"
        )
    return listed


def _check_count(count: int) -> None:
    if count > MOST_MASKS:
        raise PsgError(f"there are {count} masks, over the limit of {MOST_MASKS}")


class _Segment(msgspec.Struct):
    id: int
    category_id: int | None = None


class _Annotation(msgspec.Struct):
    file_name: str
    segments_info: list[_Segment]
    image_id: int | str | None = None


class _Named(msgspec.Struct):
    id: int | str
    name: str = ""
    file_name: str = ""


class _Panoptic(msgspec.Struct):
    """Only what is read, as a segmenter's output often has no more."""

    annotations: list[_Annotation]
    images: list[_Named] = []
    categories: list[_Named] = []


class MaskFile:
    """Finds a photo's masks in a COCO panoptic file, or in a folder with a <name>.npz for each photo.

    Of entries with the photo's name, it takes the one that shares most of its folders.
    """

    def __init__(
        self, path: str | Path, png_folder: str | Path | None = None, labels: bool = True
    ) -> None:
        self.path, self.labelled = Path(path), labels
        self.entries: dict[str, list[tuple[Path, Path | _Annotation]]] = defaultdict(list)
        if self.path.is_dir():
            for file in self.path.rglob("*.npz", case_sensitive=False):
                self.entries[file.stem].append((file.relative_to(self.path), file))
            return
        content = decode_json(path, _Panoptic, "COCO's panoptic format")
        beside = self.path.with_suffix("")
        self.pngs = Path(png_folder or (beside if beside.is_dir() else self.path.parent))
        self.names: dict[object, str] = {
            category.id: category.name for category in content.categories
        }
        photos: dict[str, str] = {}
        for image in content.images:
            if photos.setdefault(str(image.id), image.file_name) != image.file_name:
                raise PsgError(f"{path}: two different images have the id {image.id!r}")
        for annotation in content.annotations:
            annotation.file_name = annotation.file_name.replace("\\", "/")
            written = photos.get(str(annotation.image_id)) or annotation.file_name
            name = Path(written.replace("\\", "/"))
            self.entries[name.stem].append((name, annotation))

    def require_distinct(self, photos: Sequence[Path]) -> None:
        """Refuse two photos of one name that would be given the same masks."""
        users: dict[int, Path] = {}
        for photo in photos:
            for entry in self._nearest(photo):
                if (other := users.setdefault(id(entry), photo)) != photo:
                    raise PsgError(
                        f"{self.path} has one entry that could be for {other} or for {photo}"
                    )

    def _nearest(self, photo: Path) -> list[Path | _Annotation]:
        folders, entries = photo.absolute().parent.parts[::-1], self.entries.get(photo.stem, [])
        shared = [
            len(os.path.commonprefix([folders, name.parent.parts[::-1]])) for name, _ in entries
        ]
        fits = [
            (count, count == len(name.parent.parts))
            for count, (name, _) in zip(shared, entries, strict=True)
        ]
        return [entry for (_, entry), fit in zip(entries, fits, strict=True) if fit == max(fits)]

    def __call__(self, photo: Path, size: tuple[int, ...]) -> Given:
        if len(found := self._nearest(photo)) != 1:
            raise PsgError(f"{self.path} has {len(found) or 'no'} entries for {photo}")
        try:
            return (
                self._npz(found[0], size)
                if isinstance(found[0], Path)
                else self._coco(found[0], size)
            )
        except PsgError as error:
            raise PsgError(
                f"{found[0] if isinstance(found[0], Path) else self.path}, for {photo}: {error}"
            ) from None

    def _npz(self, path: Path, size: tuple[int, ...]) -> Given:
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MOST_ARRAY_BYTES:
                    raise PsgError(f"its arrays are over the limit of {MOST_ARRAY_BYTES >> 30} GiB")
            with np.load(path, allow_pickle=False) as arrays:
                return from_arrays(
                    arrays["masks"], arrays.get("labels") if self.labelled else None, size
                )
        except (
            OSError,
            ValueError,
            KeyError,
            EOFError,
            MemoryError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise PsgError(
                f"it must hold the arrays `masks` and, if any, `labels`: {error}"
            ) from None

    def _coco(self, annotation: _Annotation, size: tuple[int, ...]) -> Given:
        segments, png = annotation.segments_info, self.pngs / annotation.file_name
        _check_count(len(segments))
        masks = IdMap(read_id_map(png), np.array([segment.id for segment in segments]))
        if masks.size != size:
            raise PsgError(
                f"{png} has height and width {masks.size}, but the upright photo has {size}"
            )
        if len(set(masks.ids)) < len(segments) or not np.isin(masks.ids, masks.painted_ids()).all():
            raise PsgError(f"segments_info repeats an id, or has one that {png} lacks")
        if not self.labelled or (
            segments and all(segment.category_id is None for segment in segments)
        ):
            return Given(masks.run_lengths(), None)
        if unnamed := [
            segment for segment in segments if not self.names.get(segment.category_id, "").strip()
        ]:
            raise PsgError(f"categories has no name for category_id {unnamed[0].category_id}")
        return Given(masks.run_lengths(), [self.names[segment.category_id] for segment in segments])
