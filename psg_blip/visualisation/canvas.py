"""Smooth shapes and text on an RGB array. Boxes are (x0, y0, x1, y1)."""

from functools import lru_cache

import cv2
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from psg_blip.data.catalog import distinct_colour

Colour = tuple[int, ...]
INK, GREY, ORANGE, WHITE = (25, 25, 30), (120, 122, 130), (235, 120, 20), (255, 255, 255)
TEXT, RADIUS, LONGEST_TEXT = 17, 15, 28


@lru_cache(maxsize=4096)
def node_colour(node: int) -> Colour:
    """Blues and reds are lightened until dark text can be read on them."""
    colour = np.array(distinct_colour(node))
    darkness = 1 - colour @ (0.3, 0.59, 0.11)
    return tuple(np.rint(255 - 255 * (1 - colour) * min(1, 0.38 / darkness)).astype(int).tolist())


def shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 6]}…{text[-5:]}"


@lru_cache(maxsize=4096)
def _font(text: str, size: int = TEXT) -> ImageFont.FreeTypeFont:
    """DejaVu Sans or, for a script that it lacks, an installed font that has it."""
    paths = [
        font_manager.findfont("DejaVu Sans"),
        *(font.fname for font in font_manager.fontManager.ttflist),
    ]
    fonts = (path for path in paths if "LastResort" not in path)
    whole = (
        path
        for path in fonts
        if all(font_manager.get_font(path).get_char_index(ord(c)) for c in text)
    )
    return ImageFont.truetype(next(whole, paths[0]), size)


def text_size(text: str) -> tuple[float, float]:
    return _font(text).getlength(text) + 10, TEXT + 6


def chip_size(name: str) -> tuple[float, float]:
    return text_size(name)[0] + 2 * RADIUS + 8, 2 * RADIUS


def box_at(centres: np.ndarray, sizes: np.ndarray | tuple[float, float]) -> np.ndarray:
    return np.concatenate([centres - np.divide(sizes, 2), centres + np.divide(sizes, 2)], -1)


def overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(…, N): whether each of (…, 4) boxes meets each of (N, 4) others."""
    x0, y0, x1, y1 = np.moveaxis(a, -1, 0)[..., None]
    return (x0 < b[:, 2]) & (b[:, 0] < x1) & (y0 < b[:, 3]) & (b[:, 1] < y1)


class Canvas:
    """Text is drawn last, over every shape. `labels` holds the box of each thing that has text."""

    def __init__(self, width: int, height: int) -> None:
        self.pixels = np.full((height, width, 3), 255, np.uint8)
        self.labels: list[np.ndarray] = []
        self._texts: list[tuple[np.ndarray, str, int]] = []

    def line(self, points: np.ndarray, colour: Colour, width: int) -> None:
        cv2.polylines(
            self.pixels,
            [np.rint(16 * points).astype(np.int32)],
            False,
            colour,
            width,
            cv2.LINE_AA,
            4,
        )

    def arrow(self, points: np.ndarray, colour: Colour) -> None:
        along = (points[-1] - points[-2]) / max(np.hypot(*(points[-1] - points[-2])), 1e-6)
        base, across = points[-1] - 14 * along, 5.5 * along[::-1] * (1, -1)
        self.line(np.vstack([points[np.hypot(*(points - points[-1]).T) > 14], base]), colour, 2)
        head = np.rint(16 * np.array([points[-1], base + across, base - across])).astype(np.int32)
        cv2.fillConvexPoly(self.pixels, head, colour, cv2.LINE_AA, 4)

    def _pill(self, centre: np.ndarray, width: float, height: float, colour: Colour) -> None:
        reach = (max(width - height, 0) / 2, 0)
        self.line(np.array([centre - reach, centre + reach]), colour, int(height))

    def text(self, centre: np.ndarray, text: str) -> None:
        self._pill(centre, *text_size(text), WHITE)
        self._texts.append((centre, text, TEXT))
        self.labels.append(box_at(centre, text_size(text)))

    def tag(self, centre: np.ndarray, node: int) -> None:
        """A node's number, on its colour."""
        self._pill(centre, 0, 2 * RADIUS - 4, INK)
        self._pill(centre, 0, 2 * RADIUS - 8, node_colour(node))
        self._texts.append((centre, str(node + 1), 14 if node < 99 else 10))
        self.labels.append(box_at(centre, (2 * RADIUS - 4, 2 * RADIUS - 4)))

    def chip(self, centre: np.ndarray, node: int, name: str) -> None:
        """A node's number and name, on its colour."""
        width, height = chip_size(name)
        number = centre - (width / 2 - RADIUS, 0)
        self._pill(centre, width, height, node_colour(node))
        self._pill(number, 0, height - 8, WHITE)
        self._texts += [
            (number, str(node + 1), 14 if node < 99 else 10),
            (centre + (RADIUS - 3, 0), name, TEXT),
        ]
        self.labels.append(box_at(centre, (width, height)))

    def finish(self) -> np.ndarray:
        draw = ImageDraw.Draw(image := Image.fromarray(self.pixels))
        for (x, y), text, size in self._texts:
            draw.text((round(x), round(y)), text, INK, _font(text, size), "mm")
        return np.asarray(image)
