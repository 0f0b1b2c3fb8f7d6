"""Anti-aliased shapes and text on an RGB array. A point is (x, y), in pixels."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from psg_blip.data.catalog import distinct_colour

from .boxes import Size, box_at

Colour = tuple[int, ...]  # red, green and blue, from 0 to 255
INK = (25, 25, 30)
GREY = (120, 122, 130)
ORANGE = (235, 120, 20)
WHITE = (255, 255, 255)

FONT_SIZE = 17
RADIUS = 15  # of the round ends of a node's chip
MAX_TEXT_LENGTH = 28
MAX_DARKNESS = 0.38
ARROWHEAD_LENGTH = 14
ARROWHEAD_HALF_WIDTH = 5.5
SUBPIXEL_BITS = 4  # OpenCV takes coordinates as fixed-point numbers


@lru_cache(maxsize=4096)
def node_colour(node: int) -> Colour:
    """The colour of the node with this index. It is light enough for dark text to be read on it."""
    colour = np.array(distinct_colour(node))
    darkness = 1 - colour @ (0.3, 0.59, 0.11)
    strength = min(1, MAX_DARKNESS / darkness)
    lightened = 255 - 255 * (1 - colour) * strength
    return tuple(np.rint(lightened).astype(int).tolist())


def shortened(text: str) -> str:
    """The text on one line. If it is too long, an ellipsis replaces its middle."""
    text = " ".join(text.split())
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    return f"{text[: MAX_TEXT_LENGTH - 6]}…{text[-5:]}"


def text_size(text: str) -> Size:
    """The width and height that `Canvas.text` takes for this text."""
    return _font_for(text).getlength(text) + 10, FONT_SIZE + 6


def chip_size(name: str) -> Size:
    """The width and height that `Canvas.chip` takes for this name."""
    text_width, _ = text_size(name)
    return text_width + 2 * RADIUS + 8, 2 * RADIUS


@lru_cache(maxsize=4096)
def _font_for(text: str, size: int = FONT_SIZE) -> ImageFont.FreeTypeFont:
    """DejaVu Sans or, for a script that it lacks, an installed font that has every character."""
    default = font_manager.findfont("DejaVu Sans")
    installed = [font.fname for font in font_manager.fontManager.ttflist]
    for path in [default, *installed]:
        if "LastResort" in path:  # it has a placeholder for every character
            continue
        font = font_manager.get_font(path)
        if all(font.get_char_index(ord(character)) for character in text):
            return ImageFont.truetype(path, size)
    return ImageFont.truetype(default, size)


def _fixed_point(points: np.ndarray) -> np.ndarray:
    return np.rint(points * 2**SUBPIXEL_BITS).astype(np.int32)


class Text(NamedTuple):
    centre: np.ndarray
    text: str
    font_size: int


class Canvas:
    """A white picture to draw on. Text is drawn last, by `finish`, so no shape covers it.

    Args:
        width: in pixels.
        height: in pixels.

    Attributes:
        pixels: (H, W, 3) uint8 RGB, without the text.
        texts: the text that `finish` will draw.
        label_boxes: the (4,) box of each text, tag and chip.
    """

    def __init__(self, width: int, height: int) -> None:
        self.pixels = np.full((height, width, 3), 255, np.uint8)
        self.texts: list[Text] = []
        self.label_boxes: list[np.ndarray] = []

    def line(self, points: np.ndarray, colour: Colour, width: int) -> None:
        """Draw a line through the (N, 2) points."""
        polyline = [_fixed_point(points)]
        cv2.polylines(self.pixels, polyline, False, colour, width, cv2.LINE_AA, SUBPIXEL_BITS)

    def arrow(self, points: np.ndarray, colour: Colour) -> None:
        """Draw a line through the (N, 2) points, with an arrowhead at the last."""
        tip = points[-1]
        last_step = tip - points[-2]
        direction = last_step / max(np.hypot(*last_step), 1e-6)
        base = tip - ARROWHEAD_LENGTH * direction

        is_shaft = np.linalg.norm(points - tip, axis=1) > ARROWHEAD_LENGTH
        self.line(np.vstack([points[is_shaft], base]), colour, 2)

        across = ARROWHEAD_HALF_WIDTH * np.array([direction[1], -direction[0]])
        head = _fixed_point(np.array([tip, base + across, base - across]))
        cv2.fillConvexPoly(self.pixels, head, colour, cv2.LINE_AA, SUBPIXEL_BITS)

    def text(self, centre: np.ndarray, text: str) -> None:
        """Draw text on a white background."""
        size = text_size(text)
        self._pill(centre, size, WHITE)
        self.texts.append(Text(centre, text, FONT_SIZE))
        self.label_boxes.append(box_at(centre, size))

    def tag(self, centre: np.ndarray, node: int) -> None:
        """Draw a node's number in a circle of its colour."""
        diameter = 2 * RADIUS - 4
        self._circle(centre, diameter, INK)
        self._circle(centre, diameter - 4, node_colour(node))
        self._number(centre, node)
        self.label_boxes.append(box_at(centre, (diameter, diameter)))

    def chip(self, centre: np.ndarray, node: int, name: str) -> None:
        """Draw a node's number and name on a rounded bar of its colour."""
        width, height = chip_size(name)
        self._pill(centre, (width, height), node_colour(node))
        number_centre = centre - (width / 2 - RADIUS, 0)
        self._circle(number_centre, height - 8, WHITE)
        self._number(number_centre, node)
        self.texts.append(Text(centre + (RADIUS - 3, 0), name, FONT_SIZE))
        self.label_boxes.append(box_at(centre, (width, height)))

    def finish(self) -> np.ndarray:
        """The picture with its text, as (H, W, 3) uint8 RGB."""
        image = Image.fromarray(self.pixels)
        draw = ImageDraw.Draw(image)
        for (x, y), text, font_size in self.texts:
            draw.text((round(x), round(y)), text, INK, _font_for(text, font_size), anchor="mm")
        return np.asarray(image)

    def _number(self, centre: np.ndarray, node: int) -> None:
        number = str(node + 1)
        font_size = 14 if len(number) <= 2 else 10
        self.texts.append(Text(centre, number, font_size))

    def _circle(self, centre: np.ndarray, diameter: float, colour: Colour) -> None:
        self._pill(centre, (diameter, diameter), colour)

    def _pill(self, centre: np.ndarray, size: Size, colour: Colour) -> None:
        """A bar with round ends, which is what OpenCV draws for a thick line."""
        width, height = size
        half_length = (max(width - height, 0) / 2, 0)
        self.line(np.array([centre - half_length, centre + half_length]), colour, int(height))
