"""Which of a dataset's images a predicted graph is for."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from psg_blip.utils.errors import PsgError


class RecordFinder:
    """An evaluation's graph has its image's id. One of `psg-blip predict` has its photo's path.

    Args:
        photos: each image's id with its photo's path from the root, for all the dataset's splits.
        root: the folder that those paths start from.
    """

    def __init__(self, photos: Iterable[tuple[str, str]], root: Path) -> None:
        self.root = root
        self.ids = set()
        self.found: set[str] = set()
        self.by_name: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for image_id, name in photos:
            path = name.replace("\\", "/")
            self.ids.add(image_id)
            self.by_name[os.path.basename(path)][path].append(image_id)  # noqa: PTH119

    def __call__(self, place: str, image_id: str, file_name: str | None) -> list[str]:
        """The ids of the images. A photo may have two, and one that the dataset lacks has none."""
        ids = self._find(place, image_id, file_name)
        if repeated := self.found.intersection(ids):
            raise PsgError(f"{place}: an earlier line is for image {min(repeated)!r} too")
        self.found.update(ids)
        return ids

    def _find(self, place: str, image_id: str, file_name: str | None) -> list[str]:
        if image_id in self.ids or image_id != file_name:
            return [image_id]
        given = Path(file_name).resolve()
        candidates = self.by_name.get(Path(file_name).name, {})
        fits = {
            path: _shared_ending(self.root / path, Path(file_name), given) for path in candidates
        }
        best = [path for path, fit in fits.items() if fit == max(fits.values())]
        if len(best) > 1:
            raise PsgError(f"{place}: {file_name} could be {best[0]} or {best[1]}")
        return candidates[best[0]] if best else []


def _shared_ending(ours: Path, written: Path, resolved: Path) -> float:
    """How many of their last parts two paths share; infinity if they are the same file."""
    if ours.resolve() == resolved:
        return float("inf")
    return len(os.path.commonprefix([ours.parts[::-1], written.parts[::-1]]))
