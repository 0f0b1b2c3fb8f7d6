"""What `psg-blip import` needs of a format's reader.

To add a format, write a module that ends with a `LabelFormat`, and list that in
`psg_blip/importing/files.py`. A reader only translates. The importer finds the photos, numbers the
classes, resolves overlaps, makes masks from boxes, and reports what it leaves out.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from psg_blip.data.annotations import MasksIn
from psg_blip.structures.masks import Rle

from .label_file import LabelFile

Box = tuple[float, float, float, float]  # XYXY, in pixels
Relation = tuple[int, int, str]  # the subject's index, the object's index, and the predicate


def clean_name(name: str) -> str:
    """A name on one line, with single spaces and no control characters."""
    one_line = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", name).strip()
    return unicodedata.normalize("NFC", one_line)


def name_key(name: str) -> str:
    """Two names with one key are the same name."""
    return clean_name(name).lower()


class LabelledObject(msgspec.Struct, gc=False):
    """A thing or a stuff region. With a box and no mask, a model makes its mask.

    Attributes:
        name: its class.
        box: XYXY, in pixels.
        mask: compressed COCO run lengths, of the photo's size. `coco_masks.py` makes them from
            polygons and arrays. Masks may overlap.
        id: what a table of relations calls it. In a panoptic PNG, its pixels have this value.
        is_crowd: whether it is a group of things.
        area: its pixels in the panoptic PNG, if there is one and the file says.
    """

    name: str
    box: Box | None = None
    mask: Rle | None = None
    id: int | str | None = None
    is_crowd: bool = False
    area: float | None = None


class LabelledPhoto(msgspec.Struct, gc=False):
    """One photo's labels.

    Attributes:
        id: the photo's id in its file.
        file_name: its path or its name. Only the end of a path needs to be right.
        size: the (height, width) that the masks and boxes refer to. It may be None if there are
            only boxes.
        objects: its things and stuff regions.
        relations: (subject, object, predicate), where the first two index `objects`.
        png_name: the panoptic PNG that holds all the masks, if the format has one.
    """

    id: int | str
    file_name: str
    size: tuple[int, int] | None
    objects: list[LabelledObject] = []
    relations: list[Relation] = []
    png_name: str = ""


class Category(msgspec.Struct, frozen=True):
    """A class that a file declares. `isthing` is None where the file does not say."""

    id: int
    name: str
    isthing: int | bool | None = None


@dataclass
class Labels:
    """The content of one file.

    Attributes:
        path: the file.
        photos: each photo's labels.
        categories: the classes that the file declares. Any other class is a thing.
        notices: a sentence for the user about each kind of label that the reader left out.
        masks_in: "upright" if the tool that wrote the file is known to obey EXIF tags.
        has_repeated_boxes: whether one object may have been drawn several times.
        has_stuff_in_parts: whether the regions of one stuff class in a photo are one segment.
        has_nominal_sizes: whether each `size` is a stand-in, so that the boxes are to be scaled
            to the photo.
        needs_photos: whether a missing photo is an error. Otherwise the record keeps its boxes.
    """

    path: Path
    photos: list[LabelledPhoto]
    categories: list[Category] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    masks_in: MasksIn | None = None
    has_repeated_boxes: bool = False
    has_stuff_in_parts: bool = False
    has_nominal_sizes: bool = False
    needs_photos: bool = True


@dataclass(frozen=True)
class LabelFormat:
    """A format that `psg-blip import` reads.

    Attributes:
        name: for messages, such as "COCO instances".
        recognises: whether a file is in this format, judged by its first keys.
        read: reads the file. It raises `PsgError`, with the file and the record, on bad content.
        companions: patterns for the names of the files that `read` needs beside this one.
    """

    name: str
    recognises: Callable[[LabelFile], bool]
    read: Callable[[LabelFile], Labels]
    companions: tuple[str, ...] = ()
