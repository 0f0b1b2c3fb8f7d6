"""The Scene Graph Transformer. Importing this package adds its three stages to detectron2's registry."""

from .completion import Completer
from .expansion import SGTExpansion
from .image import SGTImage
from .layout import SGTLayout
from .outpainting import Outpainter

__all__ = ["Completer", "Outpainter", "SGTExpansion", "SGTImage", "SGTLayout"]
