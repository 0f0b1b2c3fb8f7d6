"""`psg-blip predict`: graphs and pictures for files and folders of photos."""

import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
    """Each photo once, however many of the paths lead to it. What is left out is printed."""
    photos: dict[Path, Path] = {}
    left_out = []
    for path in paths:
        if not path.exists():
            raise PsgError(f"no file or folder at {path.absolute()}")
        content = find_photos(path) if path.is_dir() else FolderContent([path], [])
        left_out += content.left_out
        for photo in content.photos:
            photos.setdefault(photo.parent.resolve() / photo.name, photo)
    if left_out:
        print(f"Left out, as hidden or not photos: {first_few(list(map(_printable, left_out)))}")
    if not photos:
        raise PsgError(f"no photo in {', '.join(map(str, paths))}")
    return list(photos.values())


def _printable(path: object) -> str:
    return os.fsencode(str(path)).decode(errors="backslashreplace")


def predict_photos(
    predictor: Predictor,
    photos: list[Path],
    output: Path,
    pictures: bool = True,
    masks: MaskFile | None = None,
    print_triplets: bool = False,
) -> None:
    """Write output/graphs.jsonl and, with `pictures`, a gallery. A broken photo is named and skipped."""
    results = predictor.each(photos, masks)
    output.mkdir(parents=True, exist_ok=True)
    with (output / "graphs.jsonl").open("xb") as lines, ThreadPoolExecutor(1) as writer:
        if pictures:
            from psg_blip.visualisation import Gallery  # slow to import

            gallery = Gallery(output)

        def write(name: str, graph: SceneGraph) -> None:
            lines.write(encode_graph(graph, name, name))
            lines.flush()
            if pictures:
                gallery.add(name, graph)

        writing, broken, bare = writer.submit(lines.flush), 0, 0
        for path, graph in results:
            if isinstance(graph, PsgError):
                tqdm.write(f"error: {graph}", sys.stderr)
                broken += 1
                continue
            bare += not len(graph.edges) and not graph.tags
            name = _printable(path)
            if (pages := page_count(str(path))) > 1:
                tqdm.write(
                    f"error: {name} has {pages} pages, and only the first is read", sys.stderr
                )
                broken += 1
            if print_triplets:
                tqdm.write(f"{name}\n{indent(str(graph) or 'no relations', '    ')}")
            writing.result()
            writing = writer.submit(write, name, graph)
        writing.result()
    if bare and predictor.threshold:
        print(
            f"{bare} graphs have no edge or tag that scores {predictor.threshold} or more; --threshold sets that"
        )
    if broken:
        raise PsgError(
            f"{broken} of {len(photos)} photos could not be read whole; the rest are in {output}"
        )
