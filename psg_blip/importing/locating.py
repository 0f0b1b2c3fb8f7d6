"""Finding the photos and the panoptic PNGs that the labels name."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from psg_blip.data.photos import find_photos
from psg_blip.utils.errors import PsgError, first_few

from .draft import Draft
from .options import ImportOptions


def locate_files(drafts: list[Draft], options: ImportOptions, notices: list[str]) -> None:
    """Set each draft's `photo_path` and, if its format has one, its `png_path`."""
    root = options.image_root
    if not root.is_dir():
        raise PsgError(f"there is no folder at {root.absolute()}")
    if options.masks and not any(draft.labels.png_name for draft in drafts):
        raise PsgError("--masks has no effect, as no file is in COCO's panoptic format")
    drafts_of_file = defaultdict(list)
    for draft in drafts:
        drafts_of_file[draft.source.path].append(draft)

    search = _PhotoSearch(_photo_folder(options))  # shared, as listing the photos is slow
    for file_drafts in drafts_of_file.values():
        _locate_photos(file_drafts, options, search, notices)
        if file_drafts[0].labels.png_name:
            _locate_pngs(file_drafts, options)


def path_from_root(path: str | Path, root: Path) -> str:
    """The path that leads from the image root to a file."""
    relative = os.path.relpath(path, root)
    if relative.startswith(".."):  # which leads elsewhere if the root is a link
        return os.path.relpath(Path(path).parent.resolve() / Path(path).name, root.resolve())
    return relative


def _photo_folder(options: ImportOptions) -> Path:
    if options.photos is None:
        return options.image_root
    for folder in (options.image_root / options.photos, options.photos):
        if folder.is_dir():
            return folder
    raise PsgError(f"--photos: there is no folder at {options.photos.absolute()}")


def _locate_photos(
    drafts: list[Draft], options: ImportOptions, search: "_PhotoSearch", notices: list[str]
) -> None:
    """For the drafts of one file."""
    source = drafts[0].source
    root = options.image_root
    subset = source.path.stem.removeprefix("panoptic_").removeprefix("instances_")
    if options.photos:
        folders = _named_folders(options.photos, subset, root)
    else:
        images = root / "images"
        folders = [root / subset, images / subset, images, root, source.path.parent]
    names = [draft.labels.file_name for draft in drafts]
    paths = _in_best_folder(names, folders)

    # A panoptic PNG may have its photo's name, so a search could find the wrong file.
    if not drafts[0].labels.png_name and not all(paths):
        if source.needs_photos and any(paths):  # elsewhere, the same name is another photo
            found = [Path(path).absolute().parent for path in paths if path]
            search = _PhotoSearch(Path(os.path.commonpath(found)))
        paths = search.complete(names, paths, any_suffix=not source.needs_photos)
        found_in = sorted({str(Path(path).parent) for path in paths if path})
        if found_in:
            notices.append(f"the photos of {source.path} are in {first_few(found_in)}")

    missing = [name for name, path in zip(names, paths, strict=True) if not path]
    if missing and (source.needs_photos or (options.photos and not any(paths))):
        raise _not_found(source.path, missing, folders, "--photos")
    if missing:
        notices.append(
            f"{len(missing)} of the {len(names)} records of {source.path} have no photo under "
            f"{search.folder}, so they keep only their boxes: {first_few(missing)}"
        )
    for draft, path in zip(drafts, paths, strict=True):
        draft.photo_path = path_from_root(path, root) if path else ""


def _locate_pngs(drafts: list[Draft], options: ImportOptions) -> None:
    """For the drafts of one panoptic file."""
    file = drafts[0].source.path
    root = options.image_root
    if options.masks:
        folders = _named_folders(options.masks, file.stem, root)
    else:
        folders = [root / file.stem, file.with_suffix(""), root, file.parent]
    names = [draft.labels.png_name for draft in drafts]
    paths = _in_best_folder(names, folders)
    if missing := [name for name, path in zip(names, paths, strict=True) if not path]:
        raise _not_found(file, missing, folders, "--masks")
    for draft, path in zip(drafts, paths, strict=True):
        draft.png_path = path_from_root(path, root)


def _named_folders(folder: Path, subfolder: str, root: Path) -> list[Path]:
    """What an option may mean: a folder under the root or not, or one file's subfolder in it."""
    return [root / folder / subfolder, root / folder, folder / subfolder, folder]


def _not_found(file: Path, names: list[str], folders: list[Path], option: str) -> PsgError:
    places = " or ".join(dict.fromkeys(map(str, folders)))
    verb = "is" if len(names) == 1 else "are"
    return PsgError(
        f"{file}: {first_few(names)} {verb} not in {places}; give the folder as {option}"
    )


def _in_best_folder(names: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """Each file's path in the first folder that holds the most of them, or "" if it is not there.

    A name may have Windows separators, or the folders of the machine that wrote it.
    """
    full_names = [name.replace("\\", "/") for name in names]
    base_names = [name.rpartition("/")[2] for name in full_names]
    spellings = [full_names]
    if base_names != full_names and len(set(base_names)) == len(set(full_names)):
        spellings.append(base_names)

    best = [""] * len(names)
    for spelling in spellings:
        for folder in dict.fromkeys(folders):
            paths = [_existing(folder, name) for name in spelling]
            if paths.count("") < best.count(""):
                best = paths
            if all(best):
                return best
    return best


def _existing(folder: Path, name: str) -> str:
    path = os.path.join(folder, name)  # noqa: PTH118 (Path is slow)
    return path if os.path.isfile(path) else ""  # noqa: PTH113


class _PhotoSearch:
    """Finds photos by name, in any letter case, in all the subfolders of a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _photos_of_stem(self) -> dict[str, list[Path]]:
        photos = defaultdict(list)
        for path in find_photos(self.folder).photos:
            for stem in {path.stem, _as_uploaded(path.stem)}:
                photos[stem.lower()].append(path)
        return dict(photos)

    def complete(self, names: list[str], paths: list[str], any_suffix: bool) -> list[str]:
        """Search for each name whose path is still "".

        With `any_suffix`, a photo may have another suffix than its name, as one of VRD's has. It
        must then lie beside a photo that was found by its exact name.
        """
        paths = [path or self._find(name) for name, path in zip(names, paths, strict=True)]
        if not any_suffix:
            return paths
        folders = {Path(path).parent for path in paths if path}
        for index, name in enumerate(names):
            if not paths[index]:
                candidates = [path for path in self._same_stem(name) if path.parent in folders]
                paths[index] = _the_one(name, candidates)
        return paths

    def _same_stem(self, name: str) -> list[Path]:
        return self._photos_of_stem.get(PureWindowsPath(name).stem.lower(), [])

    def _find(self, name: str) -> str:
        """The photo whose path shares the longest ending with this name."""
        wanted = name.replace("\\", "/").lower().split("/")[::-1]
        shared_parts = {}
        for path in self._same_stem(name):
            parts = [part.lower() for part in reversed(path.parts)]
            shared_parts[path] = len(os.path.commonprefix([parts, wanted]))
        longest = max([0, *shared_parts.values()])
        if not longest:
            renamed = [
                path for path in shared_parts if _as_uploaded(path.name).lower() == wanted[0]
            ]
            return _the_one(name, renamed)
        return _the_one(name, [path for path, count in shared_parts.items() if count == longest])


def _as_uploaded(name: str) -> str:
    """The name that Label Studio gives an uploaded file: "IMG #1.jpg" becomes "IMG_1.jpg"."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def _the_one(name: str, candidates: list[Path]) -> str:
    if len(candidates) > 1:
        raise PsgError(
            f"the photo {name} could be {candidates[0]} or {candidates[1]}; "
            "give the right folder as --photos"
        )
    return str(candidates[0]) if candidates else ""
