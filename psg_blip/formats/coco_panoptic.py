"""COCO's panoptic format (Kirillov et al., 2019): a PNG and a list of segments for each photo."""

import msgspec

from psg_blip.data.annotations import Segment

from .coco_file import CocoBox, CocoIndex, corners, is_panoptic
from .label_file import LabelFile
from .labels import LabelFormat, LabelledObject, Labels


class _Segment(Segment, gc=False):
    bbox: CocoBox | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    file_name: str
    segments_info: list[_Segment]


def read_coco_panoptic(file: LabelFile) -> Labels:
    """Read the JSON file. The PNGs are only named."""
    index = CocoIndex(file)

    def add(_: str, annotation: _Annotation) -> None:
        photo = index.photo(annotation.image_id)
        if photo.png_name:
            raise ValueError("an earlier annotation is for the same image")
        if not annotation.file_name:
            raise ValueError("file_name is empty")
        photo.png_name = annotation.file_name
        photo.objects = [
            LabelledObject(
                index.class_name(segment.category_id),
                box=corners(*segment.bbox) if segment.bbox else None,
                id=segment.id,
                is_crowd=bool(segment.iscrowd),
                area=segment.area,
            )
            for segment in annotation.segments_info
        ]

    file.read_records(_Annotation, add, "annotations")
    return index.labels()


COCO_PANOPTIC = LabelFormat("COCO panoptic", is_panoptic, read_coco_panoptic)
