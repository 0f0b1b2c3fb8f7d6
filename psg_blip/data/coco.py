"""COCO's panoptic classes, which are also OpenPSG's."""

from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from psg_blip.structures import Vocabulary

COCO = Vocabulary(
    things=tuple(category["name"] for category in COCO_CATEGORIES if category["isthing"]),
    stuff=tuple(category["name"] for category in COCO_CATEGORIES if not category["isthing"]),
    predicates=(),
)
