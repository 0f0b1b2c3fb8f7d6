"""What COCO's panoptic and instances formats share: the lists of images and of categories."""

from pathlib import Path

import msgspec

from psg_blip.data.annotations import Coordinate, Index, size_fault
from psg_blip.utils.errors import PsgError, first_few

from .label_file import LabelFile, first_keys
from .labels import Box, Category, LabelledPhoto, Labels

CocoBox = tuple[Coordinate, Coordinate, Coordinate, Coordinate]  # XYWH, in pixels


class CocoImage(msgspec.Struct):
    """An entry of `images`."""

    id: int | str
    file_name: str
    height: Index
    width: Index

    def __post_init__(self) -> None:
        if fault := size_fault(self.height, self.width):
            raise ValueError(fault)


def is_coco(file: LabelFile) -> bool:
    """Whether the file is in either of COCO's formats."""
    return file.keys >= {"images", "annotations"}


def is_panoptic(file: LabelFile) -> bool:
    """Whether it is in COCO's format, and its annotations name PNGs or list segments."""
    if not is_coco(file):
        return False
    keys = first_keys(file.section("annotations"))
    return "segments_info" in keys or ("file_name" in keys and "category_id" not in keys)


def corners(x: float, y: float, width: float, height: float) -> Box:
    """An XYWH box as XYXY."""
    return x, y, x + width, y + height


class CocoIndex:
    """A file's images and categories by id, and the photos that its annotations have named."""

    def __init__(self, file: LabelFile) -> None:
        self.path: Path = file.path
        self.images = _by_id(file, "images", CocoImage)
        self.categories = _by_id(file, "categories", Category)
        self.photos: dict[str, LabelledPhoto] = {}
        for category in self.categories.values():
            if not category.name.strip():
                raise PsgError(f"{file.path}: category {category.id} has a blank name")

    def photo(self, image_id: int | str) -> LabelledPhoto:
        """The labels so far of the image with this id. Raises ValueError if there is none."""
        key = str(image_id)
        if key not in self.images:
            raise ValueError("images has no such id")
        if key not in self.photos:
            image = self.images[key]
            self.photos[key] = LabelledPhoto(image.id, image.file_name, (image.height, image.width))
        return self.photos[key]

    def class_name(self, category_id: int) -> str:
        """Raises ValueError if no category has this id."""
        if str(category_id) not in self.categories:
            raise ValueError(f"categories has no id {category_id}")
        return self.categories[str(category_id)].name

    def labels(self) -> Labels:
        """The photos that have an annotation, and a notice about the others."""
        if not self.photos:
            raise PsgError(f"{self.path} has no annotated image")
        labels = Labels(self.path, list(self.photos.values()), list(self.categories.values()))
        others = [image.file_name for key, image in self.images.items() if key not in self.photos]
        if others:
            labels.notices.append(
                f"{self.path} has no annotation of these photos, so they are left out: "
                + first_few(others)
            )
        return labels


def _by_id[T: (CocoImage, Category)](file: LabelFile, section: str, kind: type[T]) -> dict[str, T]:
    entries: dict[str, T] = {}

    def add(_: str, entry: T) -> None:
        if entries.setdefault(str(entry.id), entry) != entry:
            raise ValueError(f"an earlier, different entry has the id {entry.id!r}")

    file.read_records(kind, add, section)
    return entries
