"""`psg-blip predict`: graphs and pictures for files and folders of photos."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from .data.images import read_photo
from .errors import PsgError
from .graph_file import encode_graph
from .predictor import Predictor
from .visualisation import save_picture

PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"}


def find_photos(paths: Sequence[Path]) -> list[Path]:
    photos = []
    for path in paths:
        if not path.exists():
            raise PsgError(f"no file or folder at {path.absolute()}")
        photos += sorted(p for p in path.rglob("*") if p.suffix.lower() in PHOTO_SUFFIXES) if path.is_dir() else [path]
    if not photos:
        raise PsgError(f"no photo in {', '.join(map(str, paths))}")
    return list(dict.fromkeys(photos))


def predict_photos(paths: Sequence[Path], checkpoint: str, output: Path) -> None:
    """Write output/graphs.jsonl and a picture for each photo. A broken photo is named and passed over."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise PsgError(f"{output} is in use; give a new or empty folder as --output")
    photos, predictor, broken = find_photos(paths), Predictor(checkpoint), 0
    output.mkdir(parents=True, exist_ok=True)
    with (output / "graphs.jsonl").open("wb") as lines:
        for index, path in enumerate(tqdm(photos, "predicting", disable=None)):
            try:
                photo = read_photo(path)
            except PsgError as error:
                tqdm.write(str(error), sys.stderr)
                broken += 1
                continue
            graph = predictor(photo)
            lines.write(encode_graph(graph, str(index), str(path)))
            save_picture(output / f"{index}_{path.stem[:60]}.png", [(photo, graph)])
    if broken:
        raise PsgError(f"{broken} of {len(photos)} photos could not be read; the rest are in {output}")
    print(f"Wrote {len(photos)} graphs and pictures to {output}")
