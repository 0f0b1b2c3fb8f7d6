"""The relation model's training data: each public source as an annotation file in OpenPSG's words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from psg_blip.data.annotations import Scope
from psg_blip.data.box_mapper import record_boxes
from psg_blip.data.records import Record, load_split
from psg_blip.formats.box_graph import BoxGraph
from psg_blip.formats.hicodet import read_hicodet
from psg_blip.formats.open_images import read_open_images
from psg_blip.formats.vcoco import read_vcoco
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.files import written_whole

from .matching import matching_segments
from .translation import OPENPSG, read_table, translation_of

STAND_IN_PROBABILITY = 0.4
PLAIN_COPIES = 2  # of each VRD graph, each with other unlisted segments
STAND_IN_COPIES = 2
SIMILAR_PHOTOS = 20
MAX_UNLISTED = 6
SEGMENTED_COPIES = 4  # there are few such photos, and only they show a segmenter's real output
DISTRACTOR_SCALES = (0.2, 0.9)
ANIMALS = ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe")
# The sources of people's actions do not list every case of these.
SPATIAL = ("beside", "on", "in", "standing on", "sitting on", "lying on")


@dataclass
class Scene:
    """N objects in OpenPSG's classes, and their relations."""

    size: np.ndarray  # (2,) width and height
    labels: list[int]
    boxes: np.ndarray  # (N, 4) XYXY
    relations: list[tuple[int, int, int]]


@dataclass
class Source:
    scenes: list[Scene]
    annotated: list[Scope] | None = None  # None if it looks for every relation


def is_allowed(source: str, photo: str) -> bool:
    """False for a photo of COCO val2017, or one that may be in VRD's test set."""
    name = Path(photo).stem
    return (source, name.split("_")[0] if source == "vrd" else name) not in _EXCLUDED


_EXCLUDED = {(row["source"], row["photo"]) for row in read_table("excluded_photos.csv")}


def vrd_graph(record: Record, vocabulary: Vocabulary) -> BoxGraph:
    """A record of VRD in OpenPSG's layout, in VRD's own words."""
    return BoxGraph(
        record["file_name"],
        record["width"],
        record["height"],
        names=[vocabulary.classes[segment["category_id"]] for segment in record["segments_info"]],
        boxes=list(map(tuple, record_boxes(record))),
        relations=[(s, o, vocabulary.predicates[p]) for s, o, p in record["relations"]],
    )


def vrd_training_graphs(data: Path, file: str) -> list[BoxGraph]:
    """The allowed training graphs of "psg.json", which have photos, or of "graphs.json"."""
    split = load_split(data / "vrd/psg" / file, data / "vrd/coco", "train")
    graphs = (vrd_graph(record, split.vocabulary) for record in split.records)
    return [graph for graph in graphs if is_allowed("vrd", graph.photo)]


def translate(
    graph: BoxGraph, source: str, rng: np.random.Generator, stand_ins: bool = False
) -> Scene:
    """The part of a graph that OpenPSG's words can say. Boxes of one stuff class become one.

    Each name's class is drawn from those that it may be or, if asked, from its `stand_ins`.
    """
    translation = translation_of(source)
    class_of = {}
    for name in sorted(set(graph.names) & translation.classes.keys()):
        choices = translation.classes[name]
        if stand_ins and translation.stand_ins[name] and rng.random() < STAND_IN_PROBABILITY:
            choices = translation.stand_ins[name]
        class_of[name] = choices[rng.integers(len(choices))]

    labels: list[int] = []
    boxes: list[np.ndarray] = []
    node_of = {}
    for index, (name, box) in enumerate(zip(graph.names, np.array(graph.boxes), strict=True)):
        if name not in class_of:
            continue
        if class_of[name] >= len(OPENPSG.things) and class_of[name] in labels:
            node = node_of[index] = labels.index(class_of[name])
            corners = np.stack([boxes[node], box])
            boxes[node] = np.concatenate([corners[:, :2].min(0), corners[:, 2:].max(0)])
        else:
            node_of[index] = len(labels)
            labels.append(class_of[name])
            boxes.append(box)

    relations = _translate_relations(graph, source, node_of, labels)
    size = np.array([graph.width, graph.height])
    return Scene(size, labels, np.reshape(boxes, (-1, 4)), relations)


def _translate_relations(
    graph: BoxGraph, source: str, node_of: dict[int, int], labels: Sequence[int]
) -> list[tuple[int, int, int]]:
    """`node_of` gives the new node of each object that has one, and `labels` their classes."""
    relations = set()
    for subject, object_, name in graph.relations:
        if subject not in node_of or object_ not in node_of:
            continue
        pair = node_of[subject], node_of[object_]
        rule = translation_of(source).rule(name, labels[pair[0]], labels[pair[1]])
        if rule and pair[0] != pair[1]:
            first, second = pair[::-1] if rule.is_reversed else pair
            relations.add((first, second, rule.predicates[0]))
    return sorted(relations)


def segmented_scene(graph: BoxGraph, segments: SceneGraph) -> Scene:
    """A VRD photo's predicted segments, with its true relations moved onto them."""
    fits = matching_segments(graph, segments)
    node_of = {index: int(row.argmax()) for index, row in enumerate(fits) if row.any()}
    labels = segments.labels.tolist()
    relations = _translate_relations(graph, "vrd", node_of, labels)
    size = np.array([graph.width, graph.height])
    return Scene(size, labels, segments.masks.run_lengths().boxes(), relations)


def build_sources(
    vrd_graphs: list[BoxGraph],
    segmented: list[Scene],
    action_graphs: dict[str, list[BoxGraph]],
    rng: np.random.Generator,
) -> dict[str, Source]:
    """Each source by name."""
    vrd = [translate(graph, "vrd", rng) for graph in vrd_graphs * PLAIN_COPIES]
    vrd += [translate(graph, "vrd", rng, stand_ins=True) for graph in vrd_graphs * STAND_IN_COPIES]
    vrd = _with_unlisted_segments([scene for scene in vrd if scene.relations], segmented, rng)
    sources = {
        "vrd": Source(vrd),
        "vrd_segmented": Source(segmented * SEGMENTED_COPIES, [_vrd_scope()]),
    }
    for name, graphs in action_graphs.items():
        scenes = [translate(graph, name, rng) for graph in graphs if graph.names]
        cluttered = _with_distractors(scenes, segmented, rng)
        sources[name] = Source(cluttered, _action_scopes(scenes, only_people=name != "open_images"))
    return sources


def read_action_graphs(folder: Path) -> dict[str, list[BoxGraph]]:
    """The allowed graphs of each source that annotates only some relations."""
    vcoco = [folder / f"vcoco/instances_vcoco_{split}.json" for split in ("train", "val")]
    table = folder / "open_images/challenge-2019-validation-vrd.csv"
    graphs: dict[str, Iterable[BoxGraph]] = {
        "vcoco": (graph for file in vcoco for graph in read_vcoco(file)),
        "hicodet": read_hicodet(folder / "hicodet/instances_test2015.json"),
        "open_images": read_open_images(table, table.with_name("challenge-2019-classes-vrd.csv")),
    }
    return {
        source: [graph for graph in found if is_allowed(source, graph.photo)]
        for source, found in graphs.items()
    }


def _vrd_scope() -> Scope:
    """VRD has no word for a bat or a floor, so it says nothing of their relations."""
    named = {label for labels in translation_of("vrd").classes.values() for label in labels}
    stand_ins = {label for labels in translation_of("vrd").stand_ins.values() for label in labels}
    unknown = (stand_ins | set(range(len(OPENPSG.things)))) - named
    names = [name for label, name in enumerate(OPENPSG.classes) if label not in unknown]
    return Scope(subjects=names, objects=names)


def _action_scopes(scenes: list[Scene], only_people: bool) -> list[Scope]:
    """A source looks for each predicate only between the classes that it lists it for."""
    subjects = defaultdict(set)
    objects = defaultdict(set)
    for scene in scenes:
        for subject, object_, predicate in scene.relations:
            subjects[OPENPSG.predicates[predicate]].add(OPENPSG.classes[scene.labels[subject]])
            objects[OPENPSG.predicates[predicate]].add(OPENPSG.classes[scene.labels[object_]])
    scopes = [Scope(sorted(subjects[name]), sorted(objects[name]), [name]) for name in subjects]
    if only_people:  # it lists all that people do, and a lifeless object does nothing
        not_animals = [name for name in OPENPSG.classes if name not in ANIMALS]
        actions = [name for name in subjects if name not in SPATIAL]
        scopes.append(Scope(subjects=not_animals, predicates=actions))
    return scopes


def _with_unlisted_segments(
    scenes: list[Scene], segmented: list[Scene], rng: np.random.Generator
) -> list[Scene]:
    """VRD lists only related objects, but a segmenter finds them all.

    So each scene gets the unrelated segments of a segmented photo that has like classes.
    """
    classes = len(OPENPSG.classes)
    shown = np.array([np.bincount(photo.labels, minlength=classes) > 0 for photo in segmented])
    idf = np.log(len(shown) / (1 + shown.sum(0)))
    profiles = shown * idf / np.sqrt(1 + shown.sum(1, keepdims=True))
    cluttered = []
    for scene in scenes:
        likeness = profiles[:, np.unique(scene.labels)].sum(1)
        photo = segmented[rng.choice(np.argsort(-likeness)[:SIMILAR_PHOTOS])]
        related = {node for relation in photo.relations for node in relation[:2]}
        present_stuff = {label for label in scene.labels if label >= len(OPENPSG.things)}
        unlisted = [
            node
            for node, label in enumerate(photo.labels)
            if node not in related and label not in present_stuff
        ]
        cluttered.append(
            _pasted(scene, photo, rng.permutation(unlisted)[:MAX_UNLISTED].astype(int))
        )
    return cluttered


def _with_distractors(
    scenes: list[Scene], segmented: list[Scene], rng: np.random.Generator
) -> list[Scene]:
    """These sources list only related objects, so each scene gets unrelated ones from others.

    It gets the stuff and a few things of a segmented photo, a lone object, and a person and an
    object that were seen to have no relation.
    """
    related = [scene for scene in scenes if scene.relations]
    unrelated = [scene for scene in scenes if scene.labels and not scene.relations]
    cluttered = []
    for scene in related:
        photo = segmented[rng.integers(len(segmented))]
        labels = np.array(photo.labels, int)
        is_stuff = labels >= len(OPENPSG.things)
        scene = _pasted(scene, photo, rng.permutation(np.flatnonzero(is_stuff))[:3])
        scene = _pasted(scene, photo, rng.permutation(np.flatnonzero(~is_stuff))[:2], rng)

        other = related[rng.integers(len(related))]
        scene = _pasted(scene, other, [other.relations[0][1]], rng)
        if unrelated and rng.random() < 0.5:
            other = unrelated[rng.integers(len(unrelated))]
            scene = _pasted(scene, other, np.arange(len(other.labels))[:2], rng)
        cluttered.append(scene)
    return cluttered


def _pasted(
    scene: Scene, other: Scene, nodes: Any, rng: np.random.Generator | None = None
) -> Scene:
    """The scene with these nodes of another. With `rng`, they shrink and move together."""
    shares = other.boxes[nodes] / np.tile(other.size, 2)
    if rng:
        scale = rng.uniform(*DISTRACTOR_SCALES)
        shares = scale * shares + np.tile(rng.uniform(0, 1 - scale, 2), 2)
    return replace(
        scene,
        labels=scene.labels + [other.labels[node] for node in nodes],
        boxes=np.concatenate([scene.boxes, shares * np.tile(scene.size, 2)]),
    )


def write_source(path: Path, source: Source) -> None:
    """As an annotation file whose records have boxes, and no photos or PNGs."""
    records = [
        {
            "image_id": f"{path.stem}_{index}",
            "file_name": "",
            "pan_seg_file_name": "",
            "width": round(scene.size[0]),
            "height": round(scene.size[1]),
            "segments_info": [
                {"id": number, "category_id": label} for number, label in enumerate(scene.labels, 1)
            ],
            "annotations": [{"bbox": box} for box in scene.boxes.round(1).tolist()],
            "relations": scene.relations,
        }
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
