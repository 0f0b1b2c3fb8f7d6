"""The relation model's training data: one annotation file in OpenPSG's words for each source."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from psg_blip.data.annotations import Scope
from psg_blip.formats.box_graph import BoxGraph
from psg_blip.utils.files import written_whole

from .clutter import with_distractors, with_unlisted_segments
from .scenes import Scene, translate
from .translation import OPENPSG, translation_of

PLAIN_COPIES = 2  # of each VRD graph, each with other unlisted segments
STAND_IN_COPIES = 2
SEGMENTED_COPIES = 4  # there are few such photos, and only they show a segmenter's real output
ANIMALS = ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe")
# The sources of people's actions do not list every case of these.
SPATIAL = ("beside", "on", "in", "standing on", "sitting on", "lying on")


@dataclass
class Source:
    """One source's training scenes, and which relations its annotators looked for."""

    scenes: list[Scene]
    annotated: list[Scope] | None = None  # None if they looked for every relation


def vrd_sources(
    graphs: list[BoxGraph], segmented: list[Scene], rng: np.random.Generator
) -> dict[str, Source]:
    """The two sources that come from VRD, by name.

    Args:
        graphs: VRD's training graphs.
        segmented: its photos as the segmenter sees them.
        rng: draws the classes and the clutter.
    """
    scenes = [translate(graph, "vrd", rng) for graph in graphs * PLAIN_COPIES]
    scenes += [translate(graph, "vrd", rng, stand_ins=True) for graph in graphs * STAND_IN_COPIES]
    related = [scene for scene in scenes if scene.relations]
    return {
        "vrd": Source(with_unlisted_segments(related, segmented, rng)),
        "vrd_segmented": Source(segmented * SEGMENTED_COPIES, [_vrd_scope()]),
    }


def action_sources(
    action_graphs: dict[str, list[BoxGraph]], segmented: list[Scene], rng: np.random.Generator
) -> dict[str, Source]:
    """The sources that annotate only some relations, by name.

    Args:
        action_graphs: each source's graphs.
        segmented: photos with all their segments, which serve as unrelated objects.
        rng: draws the classes and the clutter.
    """
    sources = {}
    for name, graphs in action_graphs.items():
        scenes = [translate(graph, name, rng) for graph in graphs if graph.names]
        scopes = _action_scopes(scenes, only_people=name != "open_images")
        sources[name] = Source(with_distractors(scenes, segmented, rng), scopes)
    return sources


def _vrd_scope() -> Scope:
    """VRD has no word for a bat or a floor, so it says nothing of their relations."""
    translation = translation_of("vrd")
    named = {label for labels in translation.classes.values() for label in labels}
    stand_ins = {label for labels in translation.stand_ins.values() for label in labels}
    things = set(range(len(OPENPSG.things)))
    unknown = (stand_ins | things) - named
    names = [name for label, name in enumerate(OPENPSG.classes) if label not in unknown]
    return Scope(subjects=names, objects=names)


def _action_scopes(scenes: list[Scene], only_people: bool) -> list[Scope]:
    """A source looks for each predicate only between the classes that it lists it for."""
    subjects = defaultdict(set)
    objects = defaultdict(set)
    for scene in scenes:
        for subject, object_, predicate in scene.relations:
            name = OPENPSG.predicates[predicate]
            subjects[name].add(OPENPSG.classes[scene.labels[subject]])
            objects[name].add(OPENPSG.classes[scene.labels[object_]])
    scopes = [Scope(sorted(subjects[name]), sorted(objects[name]), [name]) for name in subjects]
    if only_people:  # it lists all that people do, and a lifeless object does nothing
        not_animals = [name for name in OPENPSG.classes if name not in ANIMALS]
        actions = [name for name in subjects if name not in SPATIAL]
        scopes.append(Scope(subjects=not_animals, predicates=actions))
    return scopes


def write_source(path: Path, source: Source) -> None:
    """Write an annotation file whose records have boxes, and no photos or PNGs."""
    records = [
        _record(f"{path.stem}_{index}", scene)
        for index, scene in enumerate(source.scenes)
        if scene.relations
    ]
    content = {
        "thing_classes": OPENPSG.things,
        "stuff_classes": OPENPSG.stuff,
        "predicate_classes": OPENPSG.predicates,
        "test_image_ids": [],
        "annotated_relations": source.annotated,
        "data": records,
    }
    with written_whole(path) as file:
        file.write(msgspec.json.encode(content))


def _record(image_id: str, scene: Scene) -> dict[str, Any]:
    segments = [
        {"id": number, "category_id": label} for number, label in enumerate(scene.labels, 1)
    ]
    return {
        "image_id": image_id,
        "file_name": "",
        "pan_seg_file_name": "",
        "width": round(scene.size[0]),
        "height": round(scene.size[1]),
        "segments_info": segments,
        "annotations": [{"bbox": box} for box in scene.boxes.round(1).tolist()],
        "relations": scene.relations,
    }
