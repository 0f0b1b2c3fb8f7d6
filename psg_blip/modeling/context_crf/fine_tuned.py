"""The model that `psg-blip finetune` writes."""

from typing import Any

from detectron2.modeling import META_ARCH_REGISTRY

from psg_blip.structures import SceneGraph

from .model import ContextCRF
from .patch_classifier import PatchClassifier


@META_ARCH_REGISTRY.register()
class FineTunedCRF(ContextCRF):
    """A `ContextCRF`, with a classifier that adapts the default segmenter to its classes.

    It takes the arguments of `ContextCRF`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.patch_classifier = PatchClassifier(self.vocabulary)

    def for_reading(self, graph: SceneGraph) -> SceneGraph:
        """The graph as it is. The rules for reading would overrule the dataset's conventions."""
        return graph
