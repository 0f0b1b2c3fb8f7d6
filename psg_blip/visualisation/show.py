"""`psg-blip show`: pictures of a dataset's annotations, or of saved predictions."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from psg_blip.data.annotations import read_annotations
from psg_blip.data.images import shrunk_for_pictures
from psg_blip.data.photos import read_photo
from psg_blip.data.records import Record, record_photo, to_record, true_graph
from psg_blip.formats.graphs.reader import Entry, read_graphs
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import require_unused
from psg_blip.visualisation import Gallery

Item = tuple[
    str, str, Callable[[], SceneGraph]
]  # image id, file name, and how to get the graph with its photo


def show(
    file: Path,
    root: Path,
    output: Path,
    ids: Sequence[str],
    limit: int,
    top_k: int,
    threshold: float,
) -> None:
    require_unused(output)
    items = (
        _predictions(file, root, top_k, threshold)
        if file.suffix.lower() == ".jsonl"
        else _annotations(file, root)
    )
    chosen = (
        [item for item in items if item[0] in ids] if ids else list(islice(items, limit or None))
    )
    if absent := set(ids) - {image_id for image_id, _, _ in chosen}:
        raise PsgError(f"{file} has no image_id {min(absent)!r}")
    output.mkdir(parents=True, exist_ok=True)
    gallery = Gallery(output)
    for image_id, name, load in tqdm(chosen, "drawing", disable=None):
        try:
            gallery.add(name if name == image_id else f"{name} (image_id {image_id})", load())
        except PsgError as error:
            tqdm.write(f"error: image_id {image_id!r}: {error}", sys.stderr)
    if gallery.count < len(chosen):
        raise PsgError(
            f"{len(chosen) - gallery.count} of {len(chosen)} images could not be drawn; check --image-root"
        )
    more = "" if next(items, None) is None else " There are more: --limit 0 draws all."
    print(f"Drew {gallery.count} images; open {gallery.page}.{more}")


def _annotations(path: Path, root: Path) -> Iterator[Item]:
    file = read_annotations(path)
    for image in file.data:
        record = to_record(image, root, file.vocabulary)
        yield record["image_id"], image.file_name, partial(_truth, record, file.vocabulary)


def _truth(record: Record, vocabulary: Vocabulary) -> SceneGraph:
    return replace(true_graph(record, vocabulary), photo=shrunk_for_pictures(record_photo(record)))


def _predictions(path: Path, root: Path, top_k: int, threshold: float) -> Iterator[Item]:
    for entry in read_graphs(path):
        best = entry._replace(
            graph=replace(entry.graph, unmerged=None).best_edges(top_k, threshold)
        )
        yield entry.image_id, entry.file_name or entry.image_id, partial(_with_photo, best, root)


def _with_photo(entry: Entry, root: Path) -> SceneGraph:
    if not entry.file_name:
        return entry.graph
    photo, size = read_photo(root / entry.file_name), entry.graph.masks.size
    if photo.shape[:2] != size:
        raise PsgError(
            f"{entry.place} has height and width {size}, but {entry.file_name} has {photo.shape[:2]}"
        )
    return replace(entry.graph, photo=shrunk_for_pictures(photo))
