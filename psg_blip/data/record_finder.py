"""Finds which of a dataset's images a saved graph is for."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from psg_blip.utils.errors import PsgError


class RecordFinder:
    """Matches the graphs of one file to images, and refuses two graphs for one image.

    A graph from an evaluation has its image's id. One from `psg-blip predict` has its photo's path
    as both its id and its file name, and is matched by that path.

    Args:
        photos: each image's id with its photo's path from the root, for all the dataset's splits.
        root: the folder that those paths start from.
    """

    def __init__(self, photos: Iterable[tuple[str, str]], root: Path) -> None:
        self.root = root
        self.known_ids = set()
        self.matched_ids: set[str] = set()
        # For each file name: the paths that end in it, and the ids of each.
        self.paths_of_name: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for image_id, written_path in photos:
            path = written_path.replace("\\", "/")
            name = path.rpartition("/")[2]
            self.known_ids.add(image_id)
            self.paths_of_name[name].setdefault(path, []).append(image_id)

    def __call__(self, place: str, image_id: str, file_name: str | None) -> list[str]:
        """Match one graph.

        Args:
            place: the graph's file and line, for messages.
            image_id: its id in that file.
            file_name: its photo's path in that file.

        Returns:
            The images' ids. A photo may have two, and one that the dataset lacks has none.
        """
        if image_id == file_name and image_id not in self.known_ids:
            ids = self._ids_of_photo(place, Path(image_id))
        else:
            ids = [image_id]
        if repeated := self.matched_ids.intersection(ids):
            raise PsgError(f"{place}: an earlier line is for image {min(repeated)!r} too")
        self.matched_ids.update(ids)
        return ids

    def _ids_of_photo(self, place: str, photo: Path) -> list[str]:
        ids_of_path = self.paths_of_name.get(photo.name)
        if not ids_of_path:
            return []
        likeness = {path: _likeness(self.root / path, photo) for path in ids_of_path}
        highest = max(likeness.values())
        best = [path for path in likeness if likeness[path] == highest]
        if len(best) > 1:
            raise PsgError(f"{place}: {photo} could be {best[0]} or {best[1]}")
        return ids_of_path[best[0]]


def shared_ending(first: Path, second: Path) -> int:
    """How many of their last parts two paths have in common."""
    return len(os.path.commonprefix([first.parts[::-1], second.parts[::-1]]))


def _likeness(first: Path, second: Path) -> float:
    if first.resolve() == second.resolve():
        return float("inf")
    return shared_ending(first, second)
