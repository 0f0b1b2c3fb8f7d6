"""What checking and importing need to know of a photo, from opening it once."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from psg_blip.utils.errors import PsgError, errors_at

from .annotations import MasksIn
from .orientation import TURNS, swaps_axes
from .photos import as_photo, image_orientation, open_image

SAY_WHICH_PIXELS = (
    'Say which pixels the masks were drawn on: "masks_in": "upright" or "stored" in the '
    "annotation file, or --masks-in for `psg-blip import`"
)


class InspectedPhoto(NamedTuple):
    """A photo that can be read to its end.

    Attributes:
        path: its file.
        size: (height, width), upright.
        orientation: its EXIF tag, which is 1 if its pixels are stored upright.
        pixels: (H, W, 3) uint8 RGB, upright, if they were asked for.
    """

    path: str | Path
    size: tuple[int, int]
    orientation: int
    pixels: np.ndarray | None

    def size_in(self, masks_in: MasksIn | None) -> tuple[int, int]:
        """The (height, width) of masks that were drawn on these pixels."""
        height, width = self.size
        if masks_in == "stored" and swaps_axes(self.orientation):
            return width, height
        return height, width

    def require_known_turn(self, masks_in: MasksIn | None) -> None:
        """Refuse a turned photo, unless `masks_in` or the masks' size tells how they lie."""
        size_tells = self.size_in("stored") != self.size
        if self.orientation != 1 and not masks_in and not size_tells:
            raise self.unknown_turn()

    def unknown_turn(self) -> PsgError:
        """The error for labels that may or may not follow the EXIF tag."""
        turn = TURNS[self.orientation]
        return PsgError(f"{self.path} has an EXIF tag that {turn}. {SAY_WHICH_PIXELS}")

    def require_size(self, size: tuple[int, int], masks_in: MasksIn | None) -> None:
        """Refuse labels whose (height, width) is not the photo's."""
        height, width = self.size_in(masks_in)
        if size == (height, width):
            return
        message = f"{self.path} is {width}×{height}, but its record says {size[1]}×{size[0]}"
        if size == (width, height) and swaps_axes(self.orientation):
            message += f". It has an EXIF tag that {TURNS[self.orientation]}. {SAY_WHICH_PIXELS}"
        raise PsgError(message)


def inspect_photo(path: str | Path, keep_pixels: bool = False) -> InspectedPhoto:
    """Open and decode a photo, and raise `PsgError` if training could not read it."""
    with open_image(path) as image:
        orientation = image_orientation(image)
        stored_width, stored_height = image.size
        # A JPEG that is decoded at an eighth of its size shows any damage, in less time.
        is_reduced = not keep_pixels and image.draft(None, (1, 1)) is not None
        image.load()
        with errors_at(str(path)):
            pixels = as_photo(image)

    if not is_reduced:
        size = (pixels.shape[0], pixels.shape[1])
    elif swaps_axes(orientation):
        size = (stored_width, stored_height)
    else:
        size = (stored_height, stored_width)
    return InspectedPhoto(path, size, orientation, pixels if keep_pixels else None)
