#!/usr/bin/env python
"""What `make predict` runs: the ready-made model on $PHOTOS, or on scikit-image's sample photos."""

import glob
import os
import shlex
from importlib.resources import files
from itertools import count
from pathlib import Path

from psg_blip import cli

SAMPLES = ("coffee.png", "camera.png", "motorcycle_left.png")
OUTPUT = "output/predict"


def photo_paths(text: str) -> list[str]:
    """Turn the value of PHOTOS into paths. No shell reads it.

    Args:
        text: one path, which may hold spaces, or several paths and glob patterns.

    Returns:
        The paths, or the sample photos if the text is empty. A word that matches no file is
        kept, so that `psg-blip predict` reports it as missing.
    """
    if not text:
        return [str(files("skimage.data") / name) for name in SAMPLES]
    whole_path = Path(text).expanduser()
    if whole_path.exists():
        return [str(whole_path)]
    try:
        words = shlex.split(text)
    except ValueError:  # a lone quote, so the text is one path
        words = [text]

    paths = []
    for word in words:
        pattern = str(Path(word).expanduser())
        paths += sorted(glob.glob(pattern)) or [pattern]  # noqa: PTH207 (it may be absolute)
    return paths


def unused_folder() -> str:
    """An earlier run's results stay, so each run gets a folder of its own."""
    names = (OUTPUT if number == 1 else f"{OUTPUT}_{number}" for number in count(1))
    return next(name for name in names if not Path(name).exists())


if __name__ == "__main__":
    photos = photo_paths(os.environ.get("PHOTOS", ""))
    cli.main(["predict", "--output", unused_folder(), "--", *photos])
