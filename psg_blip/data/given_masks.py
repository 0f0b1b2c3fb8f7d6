"""Masks from another segmenter, saved as a COCO panoptic file or a folder of .npz files."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from psg_blip.structures.masks import IdMap
from psg_blip.utils.errors import PsgError, errors_at

from .annotations import decode_json
from .images import read_id_map
from .mask_arrays import GivenMasks, from_arrays, require_few_masks
from .record_finder import shared_ending

MAX_ARRAY_BYTES = 2**31
NPZ_ERRORS = (OSError, ValueError, KeyError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


class _Segment(msgspec.Struct):
    id: int
    category_id: int | None = None


class _Annotation(msgspec.Struct):
    file_name: str
    segments_info: list[_Segment]
    image_id: int | str | None = None


class _Image(msgspec.Struct):
    id: int | str
    file_name: str = ""


class _Category(msgspec.Struct):
    id: int | str
    name: str = ""


class _PanopticFile(msgspec.Struct):
    """Only what is read, because a segmenter's output often has no more."""

    annotations: list[_Annotation]
    images: list[_Image] = []
    categories: list[_Category] = []


class _Entry(NamedTuple):
    """One photo's masks."""

    name: Path  # the photo's path as far as it is known; the suffix may be another
    source: Path | _Annotation  # an .npz file, or an annotation of the COCO file


class MaskFile:
    """Finds and reads the saved masks of a photo.

    Of the entries that have the photo's name, it takes the one that shares most of its folders.

    Args:
        path: a COCO panoptic file, or a folder with a <name>.npz for each photo. An .npz file holds
            the arrays `masks` and, optionally, `labels`.
        png_folder: the COCO file's PNGs. By default they are in the folder that has the file's
            name, or else beside the file.
        labels: whether to use the saved classes. If not, the model classifies the masks.
    """

    def __init__(
        self, path: str | Path, png_folder: str | Path | None = None, labels: bool = True
    ) -> None:
        self.path = Path(path)
        self.uses_labels = labels
        self.class_names: dict[int | str | None, str] = {}
        if png_folder is None and self.path.is_file() and self.path.with_suffix("").is_dir():
            png_folder = self.path.with_suffix("")
        self.png_folder = Path(png_folder or self.path.parent)

        self.entries_of_stem: dict[str, list[_Entry]] = defaultdict(list)
        for entry in self._npz_entries() if self.path.is_dir() else self._coco_entries():
            self.entries_of_stem[entry.name.stem].append(entry)

    def __call__(self, photo: Path, size: tuple[int, ...]) -> GivenMasks:
        """Read a photo's masks.

        Args:
            photo: the photo's path.
            size: the upright photo's height and width, which the masks must have.
        """
        entries = self._best_entries(photo)
        if len(entries) != 1:
            raise PsgError(f"{self.path} has {len(entries) or 'no'} entries for {photo}")
        source = entries[0].source
        if isinstance(source, Path):
            with errors_at(f"{source}, for {photo}"):
                return self._read_npz(source, size)
        with errors_at(f"{self.path}, for {photo}"):
            return self._read_coco(source, size)

    def require_distinct(self, photos: Sequence[Path]) -> None:
        """Refuse two photos of one name that would be given the same masks."""
        photo_of_entry: dict[int, Path] = {}
        for photo in photos:
            for entry in self._best_entries(photo):
                first_photo = photo_of_entry.setdefault(id(entry), photo)
                if first_photo != photo:
                    raise PsgError(
                        f"{self.path} has one entry that could be for {first_photo} or for {photo}"
                    )

    def _npz_entries(self) -> list[_Entry]:
        files = self.path.rglob("*.npz", case_sensitive=False)
        return [_Entry(file.relative_to(self.path), file) for file in files]

    def _coco_entries(self) -> list[_Entry]:
        content = decode_json(self.path, _PanopticFile, "COCO's panoptic format")
        self.class_names = {category.id: category.name for category in content.categories}
        photo_names: dict[str, str] = {}
        for image in content.images:
            if photo_names.setdefault(str(image.id), image.file_name) != image.file_name:
                raise PsgError(f"{self.path}: two different images have the id {image.id!r}")
        entries = []
        for annotation in content.annotations:
            name = photo_names.get(str(annotation.image_id)) or annotation.file_name
            entries.append(_Entry(_portable_path(name), annotation))
        return entries

    def _best_entries(self, photo: Path) -> list[_Entry]:
        def likeness(entry: _Entry) -> tuple[int, bool]:
            """The folders that it shares with the photo, and whether it names no others."""
            shared = shared_ending(photo.absolute().parent, entry.name.parent)
            return shared, shared == len(entry.name.parent.parts)

        entries = self.entries_of_stem.get(photo.stem, [])
        highest = max(map(likeness, entries), default=None)
        return [entry for entry in entries if likeness(entry) == highest]

    def _read_npz(self, path: Path, size: tuple[int, ...]) -> GivenMasks:
        try:
            with zipfile.ZipFile(path) as archive:
                num_bytes = sum(member.file_size for member in archive.infolist())
            if num_bytes > MAX_ARRAY_BYTES:
                raise PsgError(f"its arrays are over the limit of {MAX_ARRAY_BYTES >> 30} GiB")
            with np.load(path, allow_pickle=False) as arrays:
                labels = arrays.get("labels") if self.uses_labels else None
                return from_arrays(arrays["masks"], labels, size)
        except NPZ_ERRORS as error:
            raise PsgError(
                f"it must hold the arrays `masks` and, if any, `labels`: {error}"
            ) from None

    def _read_coco(self, annotation: _Annotation, size: tuple[int, ...]) -> GivenMasks:
        segments = annotation.segments_info
        require_few_masks(len(segments))
        png = self.png_folder / _portable_path(annotation.file_name)
        masks = IdMap(read_id_map(png), np.array([segment.id for segment in segments]))
        if masks.size != size:
            raise PsgError(
                f"{png} has height and width {masks.size}, but the upright photo has {size}"
            )
        if len(set(masks.ids)) < len(segments) or not np.isin(masks.ids, masks.painted_ids()).all():
            raise PsgError(f"segments_info repeats an id, or has one that {png} lacks")
        return GivenMasks(masks.run_lengths(), self._labels(segments))

    def _labels(self, segments: list[_Segment]) -> list[str | int] | None:
        category_ids = [segment.category_id for segment in segments]
        if not self.uses_labels or set(category_ids) == {None}:
            return None
        for category_id in category_ids:
            if not self.class_names.get(category_id, "").strip():
                raise PsgError(f"categories has no name for category_id {category_id}")
        return [self.class_names[category_id] for category_id in category_ids]


def _portable_path(text: str) -> Path:
    """A file that was written on Windows has the other separator."""
    return Path(text.replace("\\", "/"))
