"""Writes predictions as Label Studio's tasks, with a labelling config and copies of the photos."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np
import PIL.Image

from psg_blip.data.coco import COCO
from psg_blip.data.images import resize_photo, size_within
from psg_blip.data.photos import read_photo
from psg_blip.formats.graphs.reader import Entry
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import IdMap
from psg_blip.utils.errors import PsgError, errors_at

from .brush import encode_brush
from .config import BRUSH_TAG, CLASS_TAG, IMAGE_TAG, LOCAL_FILES_URL, labelling_config

TASKS_FILE = "tasks.json"
CONFIG_FILE = "config.xml"
PHOTO_FOLDER = "photos"
MODEL_VERSION = "psg-blip"
JPEG_QUALITY = 95
MAX_SIDE = 1600  # of a photo's copy. The editor keeps a whole picture in memory for each mask.
MAX_RELATIONS = 20  # by default; more arrows than this hide the photo

Json = dict[str, Any]


def write_label_studio(
    entries: Iterable[Entry],
    folder: Path,
    image_root: Path,
    vocabulary: Vocabulary | None = None,
    more_classes: Sequence[str] = (),
    more_predicates: Sequence[str] = (),
    top_k: int = MAX_RELATIONS,
) -> None:
    """Write tasks.json, config.xml and photos/. Each graph is the prediction of one task.

    Args:
        entries: the graphs, with their photos' paths.
        folder: where to write. Label Studio serves the photos from there.
        image_root: the folder that the photos' paths start from.
        vocabulary: the dataset's names, which the config then offers too. Without it, a class is
            stuff if COCO's class of that name is.
        more_classes: further classes for the config to offer.
        more_predicates: further predicates for the config to offer.
        top_k: the most relations that a task gets.
    """
    stuff = (vocabulary or COCO).stuff
    classes = {*more_classes, *(vocabulary.classes if vocabulary else ())}
    predicates = {*more_predicates, *(vocabulary.predicates if vocabulary else ())}
    photo_names: Counter[str] = Counter()

    folder.mkdir(exist_ok=True)
    with (folder / TASKS_FILE).open("wb") as file:
        file.write(b"[\n")
        for index, entry in enumerate(entries):
            graph = entry.graph
            classes.update(graph.vocabulary.classes[label] for label in graph.labels)
            predicates.update(graph.vocabulary.predicates[label] for label in graph.edges[:, 2])
            with errors_at(entry.place):
                copy = _copy_photo(entry, image_root, folder, photo_names)
            file.write(b",\n" if index else b"")
            file.write(msgspec.json.encode(_task(entry, copy, stuff, top_k)))
        file.write(b"\n]\n")

    config = labelling_config(sorted(classes), sorted(predicates))
    (folder / CONFIG_FILE).write_text(config, encoding="utf-8")


def next_steps(folder: Path) -> str:
    """Instructions for opening the exported folder in Label Studio."""
    root = folder.resolve()
    return (
        "1. Start Label Studio, from an environment of its own:\n"
        "     LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true \\\n"
        f"     LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={shlex.quote(str(root))} \\\n"
        "     label-studio start --internal-host 127.0.0.1\n"
        f"2. Create a project. Import {root / TASKS_FILE},\n"
        f"   and paste {root / CONFIG_FILE} as its custom template.\n"
        "3. In Settings, Cloud Storage, add a source of local files, and do not sync it:\n"
        f"     {root / PHOTO_FOLDER}"
    )


def _copy_photo(entry: Entry, image_root: Path, folder: Path, used_names: Counter[str]) -> str:
    """Save the photo as a small upright JPEG file, and return its path from the folder.

    Browsers cannot show every format, and do not all obey every format's EXIF tag.
    """
    if not entry.file_name:
        raise PsgError("it has no file_name, so there is no photo to show")
    path = image_root / entry.file_name.replace("\\", "/")
    if not path.is_file():
        raise PsgError(f"there is no photo at {path}; give its folder as --image-root")
    photo = read_photo(path)
    if photo.shape[:2] != entry.graph.masks.size:
        raise PsgError(
            f"height and width are {entry.graph.masks.size}, but {path} has {photo.shape[:2]}"
        )

    # A second photo of the same name goes in a subfolder.
    used_names[path.stem.casefold()] += 1
    uses = used_names[path.stem.casefold()]
    copy = Path(PHOTO_FOLDER, str(uses) if uses > 1 else "", f"{path.stem}.jpg")
    (folder / copy).parent.mkdir(parents=True, exist_ok=True)
    shown = resize_photo(photo, size_within(photo.shape, MAX_SIDE))
    PIL.Image.fromarray(shown).save(folder / copy, quality=JPEG_QUALITY)
    return copy.as_posix()


def _task(entry: Entry, copy: str, stuff: Sequence[str], top_k: int) -> Json:
    """Label Studio gives `data` and `meta` back in its export, so they hold what import needs."""
    results = _regions(entry.graph) + _relations(entry.graph.select_edges(slice(top_k)))
    return {
        "data": {"image": LOCAL_FILES_URL + quote(copy), "file_name": entry.file_name},
        "meta": {"stuff_classes": stuff, "photo_size": entry.graph.masks.size},
        "predictions": [{"model_version": MODEL_VERSION, "result": results}],
    }


def _region_id(node: int) -> str:
    return f"node{node + 1}"


def _regions(graph: SceneGraph) -> list[Json]:
    """A region is two results with one id: its mask, and its class."""
    height, width = size_within(graph.masks.size, MAX_SIDE)
    pixels = graph.masks.run_lengths().paint((height, width))
    masks = IdMap(pixels, np.arange(1, len(graph.labels) + 1))
    results = []
    for node, label in enumerate(graph.labels):
        region = {
            "id": _region_id(node),
            "to_name": IMAGE_TAG,
            "original_width": width,
            "original_height": height,
            "score": float(graph.scores[node]),
        }
        mask = {"format": "rle", "rle": encode_brush(masks.dense(node))}
        name = {"labels": [graph.vocabulary.classes[label]]}
        results.append(region | {"from_name": BRUSH_TAG, "type": "brush", "value": mask})
        results.append(region | {"from_name": CLASS_TAG, "type": "labels", "value": name})
    return results


def _relations(graph: SceneGraph) -> list[Json]:
    """Label Studio keeps one relation from a region to another. It may have several predicates."""
    predicates_of_pair = defaultdict(list)
    for subject, object_, predicate in graph.edges.tolist():
        predicates_of_pair[subject, object_].append(graph.vocabulary.predicates[predicate])
    return [
        {
            "type": "relation",
            "from_id": _region_id(subject),
            "to_id": _region_id(object_),
            "direction": "right",
            "labels": list(dict.fromkeys(predicates)),
        }
        for (subject, object_), predicates in predicates_of_pair.items()
    ]
