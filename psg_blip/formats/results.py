"""Opens a model's saved results, in whichever of the known formats they are."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from psg_blip.data.records import Split
from psg_blip.utils.errors import PsgError

from .competition import RELATION_FILE, read_competition
from .graphs.reader import Entry, read_graphs, require_best_first
from .sgbench import read_sgbench_boxes, read_sgbench_masks

GRAPHS_FILE = "graphs.jsonl"
# OpenPSG's script writes the competition's files into a folder that is named "submission".
FILES_IN_FOLDER = (GRAPHS_FILE, RELATION_FILE, f"submission/{RELATION_FILE}")
HEAD_BYTES = 4096  # enough of a file to tell its format
COMPETITION_START = re.compile(rb'\[.*"(relations|segments_info|pan_seg_file_name)"', re.DOTALL)
SGBENCH_KEY = re.compile(rb'"images"\s*:\s*\[')


@dataclass(frozen=True)
class Results:
    """A model's saved results. Iterating over them reads one image's `Entry` at a time.

    Attributes:
        format: the format's name, for the user.
        protocols: the protocols under which the format keeps a model's scores.
        read: starts a new pass over the file.
        has_panoptic: whether the graphs' nodes are a panoptic segmentation, as PQ needs. If not,
            the graphs are empty, and the predictions are in their `unmerged`.
        has_masks: False for a model that predicts boxes, which must be matched by boxes.
    """

    format: str
    protocols: tuple[str, ...]
    read: Callable[[], Iterator[Entry]] = field(repr=False)
    has_panoptic: bool = True
    has_masks: bool = True

    def __iter__(self) -> Iterator[Entry]:
        return self.read()


def read_results(path: str | Path, split: Split) -> Results:
    """Tell the format of a model's results by their content, and open them.

    Args:
        path: a graphs.jsonl, the PSG competition's relation.json, or a folder with one of those;
            or sgbench's ZIP file of masks or JSON file of boxes.
        split: the images to score. It gives the vocabulary, and the order of the test images.

    Returns:
        The results, with each graph's edges best first. A fault in an image's record raises
        PsgError when that image is reached.
    """
    path = _file_in(Path(path))
    head = _read_head(path)
    if head.startswith(b"\x80"):
        raise PsgError(
            f"{path} is a pickle, which is never loaded because it could run code. Save the "
            "results in the PSG competition's format, as OpenPSG's tools/grade.py does"
        )
    if head.startswith(b"PK"):
        read = partial(read_sgbench_masks, path, split)
        return Results("sgbench", ("openpsg",), read, has_panoptic=False)
    if SGBENCH_KEY.search(head):
        read = partial(read_sgbench_boxes, path, split)
        return Results("sgbench (boxes)", ("openpsg",), read, has_panoptic=False, has_masks=False)
    if COMPETITION_START.match(head) or path.name == RELATION_FILE:
        return Results("PSG competition", ("single_mask",), partial(read_competition, path, split))
    read = partial(_read_sorted_graphs, path, split)
    return Results(GRAPHS_FILE, ("openpsg", "single_mask"), read)


def _file_in(path: Path) -> Path:
    """The path itself or, if it is a folder, the file of results in it."""
    if not path.is_dir():
        return path
    found = [name for name in FILES_IN_FOLDER if (path / name).is_file()]
    if not found:
        raise PsgError(f"the folder {path} has neither {GRAPHS_FILE} nor {RELATION_FILE}")
    if len(found) > 1:
        raise PsgError(f"the folder {path} has {found[0]} and {found[1]}; give one of those files")
    return path / found[0]


def _read_head(path: Path) -> bytes:
    """The file's first bytes. A pipe can be read only once, so it is taken for graphs.jsonl."""
    if not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES).removeprefix(BOM_UTF8).lstrip()
    except OSError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None


def _read_sorted_graphs(path: Path, split: Split) -> Iterator[Entry]:
    for entry in read_graphs(path, split.vocabulary):
        require_best_first(entry)
        yield entry
