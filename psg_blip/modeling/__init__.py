"""The models. Importing this package adds them to detectron2's registries."""

from .backbone import SmallBackbone
from .base.predicate_loss import CrossEntropyLoss
from .base.registries import (
    CONTEXT_FUSION_REGISTRY,
    MATCHER_REGISTRY,
    PREDICATE_LOSS_REGISTRY,
    RELATION_HEAD_REGISTRY,
    SOAG_REGISTRY,
)
from .catq import CATQ
from .catq.context_fusion import Context, ContextFusion
from .catq.soag import SOAG
from .context_crf import ContextCRF
from .crf import CRF, Mask2FormerCRF
from .mask2former import Mask2Former
from .mask2former.matcher import HungarianMatcher
from .ml_gcn import MLGCN

__all__ = [
    "CONTEXT_FUSION_REGISTRY",
    "MATCHER_REGISTRY",
    "PREDICATE_LOSS_REGISTRY",
    "RELATION_HEAD_REGISTRY",
    "SOAG_REGISTRY",
    "Context",
    "ContextFusion",
    "CrossEntropyLoss",
    "HungarianMatcher",
    "SOAG",
    "CATQ",
    "CRF",
    "ContextCRF",
    "MLGCN",
    "Mask2Former",
    "Mask2FormerCRF",
    "SmallBackbone",
]
