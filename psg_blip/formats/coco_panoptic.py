"""COCO's panoptic format, as labelling tools export it."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec

from psg_blip.data.annotations import Coordinate, Index, Segment, decode_json
from psg_blip.utils.errors import PsgError


class CocoSegment(Segment, gc=False):
    bbox: tuple[Coordinate, Coordinate, Coordinate, Coordinate] | None = None  # XYWH


class CocoAnnotation(msgspec.Struct):
    image_id: int | str
    file_name: str
    segments_info: list[CocoSegment]


class CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    height: Index
    width: Index


class Category(msgspec.Struct):
    id: int
    name: str
    isthing: int | bool = True  # a thing's segments are never merged, so nothing is lost


class CocoFile(msgspec.Struct):
    images: list[CocoImage]
    annotations: list[CocoAnnotation]
    categories: list[Category]


@dataclass
class Annotated:
    """One image with its segments. The two paths start from the image root."""

    image: CocoImage
    segments: list[CocoSegment]
    photo: str
    png: str


@dataclass
class PanopticFile:
    path: Path
    categories: dict[int, Category]
    images: list[Annotated]
    unannotated: list[str]  # the photos that have no entry in `annotations`


def read_panoptic(path: Path, root: Path, photos: Path | None, masks: Path | None) -> PanopticFile:
    """Read a file, and find its photos and PNGs.

    Args:
        path: the JSON file.
        root: the folder that the paths are to start from.
        photos: the photos' folder, if it is not one of the usual ones.
        masks: likewise, the PNGs'.
    """
    file = decode_json(path, CocoFile, "COCO's panoptic format")
    if not file.images or not file.annotations:
        raise PsgError(f"{path} has no annotated image")
    categories = _by_id(file.categories, f"{path}, categories")
    images = _by_id(file.images, f"{path}, images")
    annotated: dict[str, CocoImage] = {}
    for index, annotation in enumerate(file.annotations):
        place = f"{path}, annotations[{index}] (image_id {annotation.image_id!r})"
        key = str(annotation.image_id)
        if key not in images:
            raise PsgError(f"{place}: images has no such id")
        if key in annotated:
            raise PsgError(f"{place}: an earlier annotation is for the same image")
        if unknown := {str(s.category_id) for s in annotation.segments_info} - categories.keys():
            raise PsgError(f"{place}: categories has no id {min(unknown)}")
        annotated[key] = images[key]

    subset = path.stem.removeprefix("panoptic_")
    usual = [root / subset, root / "images" / subset, root / "images", root, path.parent]
    folders = [root / photos / subset, root / photos, photos / subset, photos] if photos else usual
    photo_paths = _locate([i.file_name for i in annotated.values()], folders, root, "--photos")
    usual = [root / path.stem, path.with_suffix(""), root, path.parent]
    folders = [root / masks / path.stem, root / masks, masks / path.stem, masks] if masks else usual
    png_paths = _locate([a.file_name for a in file.annotations], folders, root, "--masks")

    segments = [annotation.segments_info for annotation in file.annotations]
    return PanopticFile(
        path,
        {category.id: category for category in categories.values()},
        list(map(Annotated, annotated.values(), segments, photo_paths, png_paths)),
        [image.file_name for key, image in images.items() if key not in annotated],
    )


def _by_id[T: (CocoImage, Category)](entries: list[T], place: str) -> dict[str, T]:
    found: dict[str, T] = {}
    for index, entry in enumerate(entries):
        if found.setdefault(str(entry.id), entry) != entry:
            raise PsgError(f"{place}[{index}]: an earlier, different entry has the id {entry.id!r}")
    return found


def _locate(names: list[str], folders: Sequence[Path], root: Path, option: str) -> list[str]:
    """Each file's path from the root, in the first folder that holds the most of them.

    A name may have Windows separators, or the folders of the machine that wrote it.
    """
    whole = [name.replace("\\", "/") for name in names]
    bare = [PurePosixPath(name).name for name in whole]
    forms = [whole] if max(Counter(bare).values()) > 1 or bare == whole else [whole, bare]
    best: list[str] = []
    most = 0
    for folder, form in ((folder, form) for form in forms for folder in folders):
        paths = [os.path.join(folder, name) for name in form]  # noqa: PTH118 (Path is slow)
        found = sum(map(os.path.isfile, paths))
        if found > most:
            best, most = paths, found
        if found == len(paths):
            break
    if not most:
        places = " or ".join(dict.fromkeys(map(str, folders)))
        raise PsgError(f"{names[0]} is not in {places}; give its folder as {option}")
    return [os.path.relpath(path, root) for path in best]
