"""`psg-blip show`: pictures of a dataset's annotations, or of saved predictions."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from psg_blip.data.annotations import read_annotations
from psg_blip.data.images import shrunk_for_pictures
from psg_blip.data.photos import read_photo
from psg_blip.data.records import Record, record_photo, to_record, true_graph
from psg_blip.formats.graphs.reader import Entry, read_graphs
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import require_unused

from .gallery import Gallery, image_title


class _Image(NamedTuple):
    image_id: str
    file_name: str
    load_graph: Callable[[], SceneGraph]  # reads the photo, so it is called only to draw


def show(
    file: Path,
    image_root: Path,
    output: Path,
    *,
    ids: Sequence[str],
    limit: int,
    top_k: int,
    threshold: float,
) -> None:
    """Draw a file's graphs. An image that cannot be drawn is named and skipped.

    Args:
        file: an annotation file, or a .jsonl of predicted graphs.
        image_root: the folder that the file's paths start from.
        output: a new or empty folder, for the pictures and the page.
        ids: the images to draw. If there are none, `limit` chooses.
        limit: how many images to draw from the start of the file, or 0 for all.
        top_k: how many edges of a predicted graph to keep.
        threshold: the lowest score of a predicted edge that is kept.

    Raises:
        PsgError: if an id is not in the file or, at the end, if any image was skipped.
    """
    require_unused(output)
    if file.suffix.lower() == ".jsonl":
        images = _predicted_images(file, image_root, top_k, threshold)
    else:
        images = _annotated_images(file, image_root)

    if ids:
        chosen = [image for image in images if image.image_id in ids]
    else:
        chosen = list(islice(images, limit or None))
    if absent := set(ids) - {image.image_id for image in chosen}:
        raise PsgError(f"{file} has no image_id {min(absent)!r} to draw")

    gallery = Gallery(output)
    for image_id, file_name, load_graph in tqdm(chosen, "drawing", disable=None):
        try:
            gallery.add(image_title(image_id, file_name), load_graph())
        except PsgError as error:
            tqdm.write(f"error: image_id {image_id!r}: {error}", sys.stderr)

    if num_skipped := len(chosen) - gallery.page.count:
        raise PsgError(
            f"{num_skipped} of {len(chosen)} images could not be drawn; check --image-root"
        )
    more = "" if next(images, None) is None else " There are more: --limit 0 draws all."
    print(f"Drew {len(chosen)} images; open {gallery.page.path}.{more}")


def _annotated_images(path: Path, image_root: Path) -> Iterator[_Image]:
    annotations = read_annotations(path)
    images = [image for image in annotations.data if image.pan_seg_file_name]
    if num_left_out := len(annotations.data) - len(images):
        if not images:
            raise PsgError(f"{path} has only boxes, so there are no masks to draw")
        print(f"Left out {num_left_out} images that have boxes but no masks.")
    for image in images:
        record = to_record(image, image_root, annotations.vocabulary)
        load_graph = partial(_load_annotated, record, annotations.vocabulary)
        yield _Image(record["image_id"], image.file_name, load_graph)


def _load_annotated(record: Record, vocabulary: Vocabulary) -> SceneGraph:
    graph = true_graph(record, vocabulary)
    return replace(graph, photo=shrunk_for_pictures(record_photo(record)))


def _predicted_images(
    path: Path, image_root: Path, top_k: int, threshold: float
) -> Iterator[_Image]:
    for entry in read_graphs(path):
        graph = replace(entry.graph, unmerged=None).best_edges(top_k, threshold)
        load_graph = partial(_load_predicted, entry._replace(graph=graph), image_root)
        yield _Image(entry.image_id, entry.file_name or entry.image_id, load_graph)


def _load_predicted(entry: Entry, image_root: Path) -> SceneGraph:
    if not entry.file_name:
        return entry.graph
    photo = read_photo(image_root / entry.file_name)
    size = entry.graph.masks.size
    if photo.shape[:2] != size:
        raise PsgError(
            f"{entry.place} has height and width {size}, "
            f"but {entry.file_name} has {photo.shape[:2]}"
        )
    return replace(entry.graph, photo=shrunk_for_pictures(photo))
