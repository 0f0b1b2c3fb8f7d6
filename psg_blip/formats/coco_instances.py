"""COCO's instances format (Lin et al., 2014): polygons, run lengths or a box for each object."""

import msgspec

from psg_blip.data.annotations import Coordinate, Index
from psg_blip.structures.masks import Rle

from .coco_file import CocoIndex, corners, is_coco, is_panoptic
from .coco_masks import polygon_mask, run_length_mask
from .label_file import LabelFile
from .labels import LabelFormat, LabelledObject, Labels


class _RunLengths(msgspec.Struct):
    size: tuple[Index, Index]
    counts: str | list[Index]


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    id: int | str | None = None
    # Some tools write a single polygon without the outer list.
    segmentation: list[list[float] | float] | _RunLengths | None = None
    bbox: list[Coordinate] | None = None
    iscrowd: int | bool | None = 0


def read_coco_instances(file: LabelFile) -> Labels:
    """Read the file. An annotation with no `segmentation` keeps only its box."""
    index = CocoIndex(file)

    def add(_: str, annotation: _Annotation) -> None:
        photo = index.photo(annotation.image_id)
        assert photo.size is not None
        labelled = LabelledObject(
            index.class_name(annotation.category_id),
            id=annotation.id,
            is_crowd=bool(annotation.iscrowd),
        )
        if annotation.segmentation and annotation.segmentation != [[]]:
            labelled.mask = _mask(annotation.segmentation, photo.size)
        elif annotation.bbox and len(annotation.bbox) == 4:
            labelled.box = corners(*annotation.bbox)
        else:
            raise ValueError("it has neither a segmentation nor a bbox of four numbers")
        photo.objects.append(labelled)

    file.read_records(_Annotation, add, "annotations")
    return index.labels()


def _mask(segmentation: list[list[float] | float] | _RunLengths, size: tuple[int, int]) -> Rle:
    if isinstance(segmentation, _RunLengths):
        if segmentation.size != size:
            raise ValueError(
                f"the mask's size is {list(segmentation.size)}, "
                f"but its image's [height, width] is {list(size)}"
            )
        return run_length_mask(segmentation.counts, size)

    polygons = [part for part in segmentation if isinstance(part, list)]
    numbers = [part for part in segmentation if not isinstance(part, list)]
    if polygons and numbers:
        raise ValueError("the segmentation mixes polygons and single numbers")
    if len(polygons) > 2 and all(len(polygon) == 2 for polygon in polygons):
        raise ValueError("the segmentation is a list of points; a polygon is [x0, y0, x1, y1, …]")
    return polygon_mask(polygons or [numbers], size)


def _is_instances(file: LabelFile) -> bool:
    return is_coco(file) and not is_panoptic(file)


COCO_INSTANCES = LabelFormat("COCO instances", _is_instances, read_coco_instances)
