"""The three stages, and the parts that they are built from."""

from .expansion import SGTExpansion
from .image import SGTImage
from .layout import SGTLayout

__all__ = ["SGTExpansion", "SGTImage", "SGTLayout"]
