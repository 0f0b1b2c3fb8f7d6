"""The demo's made-up scenes, drawn in OpenPSG's format.

Two regions of stuff lie behind three groups of things. A group is a large shape with one or two
small ones, and each small shape is the subject of one relation to its large one. The smaller region
is related to the larger in the same way. Classes, places and predicates are drawn independently,
so a predicate shows only in the pixels.

A sparse scene has two groups, and so many lone shapes that a third of its segments are in no
relation.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from psg_blip.utils.files import written_whole

from .images import encode_png, write_id_map

SIZE = 128  # of a scene's side, in pixels
GROUP_GAP = 10  # between groups; it is more than any gap within one
PLACEMENTS_TRIED = 400

# Each class, with its RGB colour.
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
# Each predicate, with its probability between two shapes.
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


def _circle_outline() -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    return np.array([(np.cos(angle), np.sin(angle)) for angle in angles])


def _cross_outline(half_width: float = 0.45) -> np.ndarray:
    arm = np.array([(-half_width, -1), (half_width, -1), (half_width, -half_width)])
    quarter_turn = np.array([[0, 1], [-1, 0]])
    return np.concatenate([arm @ np.linalg.matrix_power(quarter_turn, turns) for turns in range(4)])


# The (x, y) corners of each thing, at a radius of 1.
OUTLINES = {
    "circle": _circle_outline(),
    "square": np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]),
    "diamond": np.array([(0, -1), (1, 0), (0, 1), (-1, 0)]),
    "cross": _cross_outline(),
    "triangle": np.array([(0, -1), (1, 1), (-1, 1)]),
}


@dataclass
class Shape:
    """A thing in a scene.

    Attributes:
        name: its class.
        centre: (2,) x and y, in pixels.
        radius: half its width, in pixels.
        predicate: a small shape's relation to the large shape of its group.
    """

    name: str
    centre: np.ndarray
    radius: float
    predicate: str = ""

    def outline(self) -> np.ndarray:
        """(corners, 2) int32: x and y, in pixels."""
        return np.rint(self.centre + self.radius * OUTLINES[self.name]).astype(np.int32)


Group = list[Shape]  # a large shape, and then its small ones


class Scene(NamedTuple):
    """A drawn scene with its labels.

    Attributes:
        picture: (SIZE, SIZE, 3) uint8 RGB.
        ids: (SIZE, SIZE) uint8, in which segment i has the value i + 1.
        names: each segment's class.
        relations: the subject's index, the object's index and the predicate's name.
    """

    picture: np.ndarray
    ids: np.ndarray
    names: list[str]
    relations: list[tuple[int, int, str]]


def draw_scene(rng: np.random.Generator, sparse: bool = False) -> Scene:
    """Draw a random scene. A sparse one has fewer groups, and some lone shapes."""
    groups = _sample_groups(rng, sparse)
    while not _place(groups, rng):
        groups = _sample_groups(rng, sparse)
    scene = _draw_background(rng)
    for group in groups:
        _draw_group(group, scene, rng)
    return scene


def _sample_thing(rng: np.random.Generator) -> str:
    return str(rng.choice(list(THINGS)))


def _sample_groups(rng: np.random.Generator, sparse: bool) -> list[Group]:
    """Each group lies at the origin. A lone shape is a group of one."""
    groups = [_sample_group(rng) for _ in range(2 if sparse else 3)]
    if sparse:
        # Half as many as the related segments, which include the two regions. Rounded at random.
        num_lone = int(1 + sum(map(len, groups)) / 2 + rng.random())
        for _ in range(num_lone):
            groups.append([Shape(_sample_thing(rng), np.zeros(2), rng.uniform(8, 13))])
    return groups


def _sample_group(rng: np.random.Generator) -> Group:
    large = Shape(_sample_thing(rng), np.zeros(2), rng.uniform(15, 18))
    small_shapes: list[Shape] = []
    for _ in range(2 if rng.random() < 0.15 else 1):
        predicate = str(rng.choice(list(PREDICATES), p=list(PREDICATES.values())))
        radius = rng.uniform(8, 10)
        centre = _sample_centre(predicate, radius, large, rng)
        is_clear = all(
            np.abs(other.centre - centre).max() > other.radius + radius for other in small_shapes
        )
        if is_clear:
            small_shapes.append(Shape(_sample_thing(rng), centre, radius, predicate))
    return [large, *small_shapes]


def _sample_centre(
    predicate: str, radius: float, large: Shape, rng: np.random.Generator
) -> np.ndarray:
    """Where a small shape lies if it has this relation to a large one at the origin."""
    touching = large.radius + radius
    side = rng.choice([-1, 1])
    jitter = rng.uniform(-2, 2)
    lower = 4 if large.name == "triangle" else 0  # a triangle is widest at its base
    overlapping = (side * (large.radius + 2), jitter + 2 * lower)
    centres = {
        "on": (jitter, -touching),
        "under": (jitter, touching),
        "above": (jitter, -touching - 7),
        "below": (jitter, touching + 7),
        "beside": (side * (touching + 1), jitter),
        "in": (jitter / 2, lower),
        "in front of": overlapping,
        "behind": overlapping,
    }
    return np.array(centres[predicate])


def _place(groups: list[Group], rng: np.random.Generator) -> bool:
    """Move the groups to random places that keep them apart. Return whether any were found."""
    corners = [np.concatenate([shape.outline() for shape in group]) for group in groups]
    top_left = np.array([points.min(axis=0) for points in corners])
    bottom_right = np.array([points.max(axis=0) for points in corners])
    shifts = rng.uniform(1 - top_left, SIZE - 2 - bottom_right, (PLACEMENTS_TRIED, len(groups), 2))

    # (placements, groups, groups, 2): how far each group starts after another ends, in x and y.
    gaps = (shifts + top_left)[:, :, None] - (shifts + bottom_right)[:, None]
    first, second = np.triu_indices(len(groups), 1)
    distances = np.maximum(gaps[:, first, second], gaps[:, second, first]).max(axis=-1)
    is_apart = (distances >= GROUP_GAP).all(axis=-1)
    if not is_apart.any():
        return False
    for group, shift in zip(groups, shifts[is_apart.argmax()], strict=True):
        for shape in group:
            shape.centre = shape.centre + shift
    return True


def _draw_background(rng: np.random.Generator) -> Scene:
    """Two regions with a wavy border. The first is smaller, and lies along one of the edges."""
    position = np.arange(SIZE) / SIZE
    depth = rng.uniform(0.25, 0.38)
    frequency = rng.uniform(3, 9)
    phase = rng.uniform(0, 7)
    border = depth + 0.04 * np.sin(frequency * position + phase)
    along_top = np.where(position[:, None] > border, 2, 1)

    quarter_turns = rng.choice(4, p=[0.5, 0.17, 0.16, 0.17])
    ids = np.rot90(along_top, quarter_turns).astype(np.uint8, order="C")
    predicate = ("on", "beside", "under", "beside")[quarter_turns]

    names = rng.choice(list(STUFF), 2, replace=False).tolist()
    colours = np.array([STUFF[name] for name in names]) + rng.uniform(-15, 15, (2, 3))
    return Scene(colours[ids - 1].astype(np.uint8), ids, names, [(0, 1, predicate)])


def _draw_group(group: Group, scene: Scene, rng: np.random.Generator) -> None:
    """Add the group's shapes and relations to the scene."""
    large_index = len(scene.names)
    numbered = list(enumerate(group, large_index))
    scene.names.extend(shape.name for shape in group)
    scene.relations.extend((index, large_index, shape.predicate) for index, shape in numbered[1:])

    back_to_front = sorted(numbered, key=lambda item: item[1].predicate != "behind")
    for index, shape in back_to_front:
        colour = np.clip(np.array(THINGS[shape.name]) + rng.uniform(-25, 25, 3), 0, 255)
        outline = [shape.outline()]
        cv2.fillPoly(scene.ids, outline, (index + 1,))
        cv2.fillPoly(scene.picture, outline, colour.tolist())
        cv2.polylines(scene.picture, outline, True, (colour * 0.3).tolist())


def write_scenes(root: Path, train: int = 8000, test: int = 500, sparse: bool = False) -> None:
    """Write a dataset of scenes. They are the same every time.

    Args:
        root: the folder that gets psg/psg.json and coco/.
        train: how many training scenes to draw.
        test: how many test scenes to draw.
        sparse: whether the scenes have lone shapes.
    """
    (root / "coco/images").mkdir(parents=True, exist_ok=True)
    records = []
    for split_seed, (split, count) in enumerate([("train", train), ("test", test)]):
        for index in range(count):
            scene = draw_scene(np.random.default_rng([split_seed, index]), sparse)
            records.append(_write_scene(scene, f"{split}{index}", root / "coco"))
    content = {
        "data": records,
        "thing_classes": list(THINGS),
        "stuff_classes": list(STUFF),
        "predicate_classes": list(PREDICATES),
        "test_image_ids": [record["image_id"] for record in records[train:]],
    }
    # This is written last and whole, so that its presence means that the scenes are complete.
    with written_whole(root / "psg/psg.json") as file:
        file.write(json.dumps(content).encode())


def _write_scene(scene: Scene, image_id: str, image_root: Path) -> dict[str, Any]:
    """Write the picture and the panoptic PNG, and return the scene's entry of psg.json."""
    photo_name = f"images/{image_id}.png"
    png_name = f"panoptic/{image_id}.png"
    (image_root / photo_name).write_bytes(encode_png(scene.picture))
    write_id_map(image_root / png_name, scene.ids.astype(np.int32))

    classes = [*THINGS, *STUFF]
    segments = []
    boxes = []
    for segment_id, name in enumerate(scene.names, 1):
        mask = (scene.ids == segment_id).view(np.uint8)
        label = classes.index(name)
        segments.append(
            {
                "id": segment_id,
                "category_id": label,
                "isthing": int(name in THINGS),
                "iscrowd": 0,
                "area": cv2.countNonZero(mask),
            }
        )
        x, y, width, height = cv2.boundingRect(mask)
        boxes.append({"bbox": [x, y, x + width, y + height], "bbox_mode": 0, "category_id": label})

    predicates = list(PREDICATES)
    return {
        "image_id": image_id,
        "file_name": photo_name,
        "pan_seg_file_name": png_name,
        "height": SIZE,
        "width": SIZE,
        "segments_info": segments,
        "annotations": boxes,
        "relations": [
            [subject, object_, predicates.index(predicate)]
            for subject, object_, predicate in scene.relations
        ],
    }
