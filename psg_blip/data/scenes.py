"""The demo's made-up scenes, drawn in OpenPSG's format.

Two regions of stuff lie behind three groups of things. A group is a large shape with one or two small ones, and each
small shape is the subject of one relation to its large one. The smaller region is related to the larger likewise.
Classes, places and predicates are drawn independently, so a predicate shows only in the pixels.

A sparse scene has two groups, and enough lone shapes that a third of its segments are in no relation.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from psg_blip.utils.files import written_whole

from .images import encode_png, write_id_map

SIZE = 128
GROUP_GAP = 10  # between groups; more than any gap within one
THINGS = {
    "circle": (225, 55, 55),
    "square": (55, 90, 230),
    "diamond": (245, 215, 45),
    "cross": (200, 70, 215),
    "triangle": (250, 250, 250),
}
STUFF = {
    "grass": (85, 150, 80),
    "sand": (195, 170, 125),
    "water": (95, 165, 190),
    "stone": (125, 120, 125),
}
PREDICATES = {
    "on": 0.30,
    "beside": 0.22,
    "in": 0.16,
    "under": 0.11,
    "above": 0.08,
    "in front of": 0.06,
    "behind": 0.04,
    "below": 0.03,
}
_ARM = 0.45
_QUARTER = np.array([(-_ARM, -1), (_ARM, -1), (_ARM, -_ARM)])
OUTLINES = {
    "circle": np.array(
        [(np.cos(a), np.sin(a)) for a in np.linspace(0, 2 * np.pi, 24, endpoint=False)]
    ),
    "square": np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]),
    "diamond": np.array([(0, -1), (1, 0), (0, 1), (-1, 0)]),
    "cross": np.concatenate(
        [_QUARTER @ np.linalg.matrix_power([[0, 1], [-1, 0]], turn) for turn in range(4)]
    ),
    "triangle": np.array([(0, -1), (1, 1), (-1, 1)]),
}


@dataclass
class Shape:
    name: str
    centre: np.ndarray  # x, y
    radius: float
    predicate: str = ""  # to the large shape of its group

    def outline(self) -> np.ndarray:
        return np.rint(self.centre + self.radius * OUTLINES[self.name]).astype(np.int32)


def _draw_group(rng: np.random.Generator) -> list[Shape]:
    """A large shape at the origin, then its small ones."""
    group = [Shape(str(rng.choice(list(THINGS))), np.zeros(2), rng.uniform(15, 18))]
    for _ in range(1 + (rng.random() < 0.15)):
        predicate, radius = (
            str(rng.choice(list(PREDICATES), p=list(PREDICATES.values()))),
            rng.uniform(8, 10),
        )
        reach, side, slide = group[0].radius + radius, rng.choice([-1, 1]), rng.uniform(-2, 2)
        # These two overlap the large shape's side: its lower corner, if it is a triangle.
        overlapping = side * (group[0].radius + 2), slide + 8 * (group[0].name == "triangle")
        centre = {
            "on": (slide, -reach),
            "under": (slide, reach),
            "above": (slide, -reach - 7),
            "below": (slide, reach + 7),
            "beside": (side * (reach + 1), slide),
            "in": (slide / 2, 4 * (group[0].name == "triangle")),
            "in front of": overlapping,
            "behind": overlapping,
        }[predicate]
        if all(np.abs(other.centre - centre).max() > other.radius + radius for other in group[1:]):
            group.append(Shape(str(rng.choice(list(THINGS))), np.array(centre), radius, predicate))
    return group


def _draw_groups(rng: np.random.Generator, sparse: bool) -> list[list[Shape]]:
    groups = [_draw_group(rng) for _ in range(3 - sparse)]
    lone = int(1 + sum(map(len, groups)) / 2 + rng.random()) if sparse else 0
    return groups + [
        [Shape(str(rng.choice(list(THINGS))), np.zeros(2), rng.uniform(8, 13))] for _ in range(lone)
    ]


def _place(groups: list[list[Shape]], rng: np.random.Generator) -> bool:
    """Move the groups to random places that keep them apart. False if none were found."""
    corners = [np.concatenate([shape.outline() for shape in group]) for group in groups]
    low, high = np.array([c.min(0) for c in corners]), np.array([c.max(0) for c in corners])
    shifts = rng.uniform(1 - low, SIZE - 2 - high, (400, len(groups), 2))
    gaps = (shifts + low)[:, :, None] - (shifts + high)[:, None]
    a, b = np.triu_indices(len(groups), 1)
    fits = (np.maximum(gaps[:, a, b], gaps[:, b, a]).max(-1) >= GROUP_GAP).all(-1)
    if fits.any():
        for group, shift in zip(groups, shifts[fits.argmax()], strict=True):
            for shape in group:
                shape.centre = shape.centre + shift
    return bool(fits.any())


def draw_scene(
    rng: np.random.Generator, sparse: bool = False
) -> tuple[np.ndarray, np.ndarray, list[str], list[tuple[int, int, str]]]:
    """The RGB picture, its id map (segment i has id i + 1), the segments' classes, and the relations."""
    while not _place(groups := _draw_groups(rng, sparse), rng):
        pass
    # Region 0 is the smaller, and lies along the top, a side or the bottom.
    along = np.arange(SIZE) / SIZE
    border = rng.uniform(0.25, 0.38) + 0.04 * np.sin(rng.uniform(3, 9) * along + rng.uniform(0, 7))
    turns = rng.choice(4, p=[0.5, 0.17, 0.16, 0.17])
    ids = np.rot90(1 + (along[:, None] > border), turns).astype(np.uint8, order="C")
    names = rng.choice(list(STUFF), 2, replace=False).tolist()
    relations = [(0, 1, ("on", "beside", "under", "beside")[turns])]
    picture = (np.array([STUFF[name] for name in names]) + rng.uniform(-15, 15, (2, 3)))[
        ids - 1
    ].astype(np.uint8)

    for group in groups:
        first = len(names)
        names += [shape.name for shape in group]
        relations += [(first + i, first, shape.predicate) for i, shape in enumerate(group) if i]
        for i, shape in sorted(enumerate(group), key=lambda item: item[1].predicate != "behind"):
            colour = np.clip(np.array(THINGS[shape.name]) + rng.uniform(-25, 25, 3), 0, 255)
            cv2.fillPoly(ids, [shape.outline()], (first + i + 1,))
            cv2.fillPoly(picture, [shape.outline()], colour.tolist())
            cv2.polylines(picture, [shape.outline()], True, (colour * 0.3).tolist())
    return picture, ids, names, relations


def write_scenes(root: Path, train: int = 8000, test: int = 500, sparse: bool = False) -> None:
    """Write root/psg/psg.json and root/coco/. The scenes are the same every time."""
    classes, predicates, records = [*THINGS, *STUFF], list(PREDICATES), []
    (root / "coco/images").mkdir(parents=True, exist_ok=True)
    for stream, (split, count) in enumerate([("train", train), ("test", test)]):
        for index in range(count):
            picture, ids, names, relations = draw_scene(
                np.random.default_rng([stream, index]), sparse
            )
            photo, png = f"images/{split}{index}.png", f"panoptic/{split}{index}.png"
            (root / "coco" / photo).write_bytes(encode_png(picture))
            write_id_map(root / "coco" / png, ids.astype(np.int32))
            segments, boxes = [], []
            for segment, name in enumerate(names, 1):
                mask, label = (ids == segment).view(np.uint8), {"category_id": classes.index(name)}
                x, y, width, height = cv2.boundingRect(mask)
                area = cv2.countNonZero(mask)
                segments.append(
                    {
                        "id": segment,
                        **label,
                        "isthing": int(name in THINGS),
                        "iscrowd": 0,
                        "area": area,
                    }
                )
                boxes.append({"bbox": [x, y, x + width, y + height], "bbox_mode": 0, **label})
            records.append(
                {
                    "image_id": f"{split}{index}",
                    "file_name": photo,
                    "pan_seg_file_name": png,
                    "height": SIZE,
                    "width": SIZE,
                    "segments_info": segments,
                    "annotations": boxes,
                    "relations": [[s, o, predicates.index(p)] for s, o, p in relations],
                }
            )
    content = {
        "data": records,
        "thing_classes": list(THINGS),
        "stuff_classes": list(STUFF),
        "predicate_classes": predicates,
        "test_image_ids": [record["image_id"] for record in records[train:]],
    }
    # Written last and whole, so that its presence means the scenes are complete.
    with written_whole(root / "psg/psg.json") as file:
        file.write(json.dumps(content).encode())
