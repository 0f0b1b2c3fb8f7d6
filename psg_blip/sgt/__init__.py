"""The Scene Graph Transformer (Yang et al., CVPR 2022), which completes graphs and widens photos.

It has three stages, each a model of its own in `modeling/`: expansion, layout and image. Importing
this package adds them to detectron2's registry. `Completer` runs the first stage, and `Outpainter`
runs all three.
"""

from .completer import Completer
from .modeling import SGTExpansion, SGTImage, SGTLayout
from .outpainter import Outpainter

__all__ = ["Completer", "Outpainter", "SGTExpansion", "SGTImage", "SGTLayout"]
