"""A table that grows by a few rows for each image."""

import numpy as np


class ImageRows:
    """Keeps rows as plain bytes, so that an image costs a few hundred bytes and no objects.

    Args:
        dtype: a structured type with an "image" field, which numbers the images.
    """

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self._content = bytearray()

    def append(self, rows: np.ndarray) -> None:
        """Add an array of this table's type."""
        self._content += rows.tobytes()

    def merge(self, other: "ImageRows", first_image: int) -> None:
        """Add another table's rows, with its images numbered on from `first_image`."""
        rows = other.array()
        rows["image"] += first_image
        self.append(rows)

    def array(self) -> np.ndarray:
        """A copy of all the rows."""
        return np.frombuffer(self._content, self.dtype).copy()
