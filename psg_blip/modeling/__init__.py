"""The models. Importing this package adds them to detectron2's registries."""

from .backbone import SmallBackbone
from .catq import CATQ
from .mask2former import Mask2Former

__all__ = ["CATQ", "Mask2Former", "SmallBackbone"]
