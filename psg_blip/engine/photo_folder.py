"""`psg-blip predict`: graphs and pictures for files and folders of photos."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from textwrap import indent

from tqdm import tqdm

from psg_blip.data.given_masks import MaskFile
from psg_blip.data.photos import FolderContent, find_photos, page_count
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.predictor import Predictor
from psg_blip.structures import SceneGraph
from psg_blip.utils.errors import PsgError, first_few


def photos_in(paths: Sequence[Path]) -> list[Path]:
    """Find the photos to predict, and print which files are left out.

    Args:
        paths: photos, and folders to search.

    Returns:
        Each photo once, however many of the paths lead to it.
    """
    photos: dict[Path, Path] = {}  # the path as it was given, by the real path
    left_out = []
    for path in paths:
        if not path.exists():
            raise PsgError(f"no file or folder at {path.absolute()}")
        content = find_photos(path) if path.is_dir() else FolderContent([path], [])
        left_out += [_printable(other) for other in content.left_out]
        for photo in content.photos:
            photos.setdefault(photo.parent.resolve() / photo.name, photo)
    if left_out:
        print(f"Left out, as hidden or not photos: {first_few(left_out)}")
    if not photos:
        raise PsgError(f"no photo in {', '.join(map(str, paths))}")
    return list(photos.values())


def predict_photos(
    predictor: Predictor,
    photos: list[Path],
    output: Path,
    pictures: bool = True,
    masks: MaskFile | None = None,
    print_triplets: bool = False,
) -> None:
    """Write each photo's graph to output/graphs.jsonl. A broken photo is named and skipped.

    Args:
        predictor: the model.
        photos: their paths.
        output: the folder to write to. It must not hold a graphs.jsonl.
        pictures: whether to write a picture of each graph, and index.html.
        masks: the user's masks, for a model that takes them.
        print_triplets: whether to print each graph.

    Raises:
        PsgError: at the end, if any photo could not be read whole.
    """
    results = predictor.each(photos, masks)
    num_broken = 0
    num_empty = 0
    with _background_writer(output, pictures) as write:
        for path, graph in results:
            if isinstance(graph, PsgError):
                tqdm.write(f"error: {graph}", sys.stderr)
                num_broken += 1
                continue
            name = _printable(path)
            if (num_pages := page_count(str(path))) > 1:
                message = f"error: {name} has {num_pages} pages, and only the first is read"
                tqdm.write(message, sys.stderr)
                num_broken += 1
            if not len(graph.edges) and not graph.tags:
                num_empty += 1
            if print_triplets:
                triplets = str(graph) or "no relations"
                tqdm.write(f"{name}\n{indent(triplets, '    ')}")
            write(name, graph)

    if num_empty and predictor.threshold:
        print(
            f"Photos with no edge or tag that scores {predictor.threshold} or more: {num_empty}. "
            "To see weaker ones, lower --threshold"
        )
    if num_broken:
        raise PsgError(
            f"{num_broken} of {len(photos)} photos could not be read whole; "
            f"the rest are in {output}"
        )


@contextmanager
def _background_writer(output: Path, pictures: bool) -> Iterator[Callable[[str, SceneGraph], None]]:
    """Gives a function that writes a named graph while the model runs on the next photo."""
    output.mkdir(parents=True, exist_ok=True)
    with (output / "graphs.jsonl").open("xb") as file, ThreadPoolExecutor(1) as thread:
        if pictures:
            from psg_blip.visualisation import Gallery  # slow to import

            gallery = Gallery(output)
        pending: Future[None] | None = None

        def write_now(name: str, graph: SceneGraph) -> None:
            file.write(encode_graph(graph, name, name))
            file.flush()
            if pictures:
                gallery.add(name, graph)

        def wait() -> None:
            """So that graphs do not pile up in memory, and a failed write stops the run."""
            if pending is not None:
                pending.result()

        def write(name: str, graph: SceneGraph) -> None:
            nonlocal pending
            wait()
            pending = thread.submit(write_now, name, graph)

        yield write
        wait()


def _printable(path: object) -> str:
    """The path as text, with any bytes that are not UTF-8 escaped."""
    return os.fsencode(str(path)).decode(errors="backslashreplace")
