"""The parts of a model that a user can replace. docs/extending.md has an example of each.

Register a class, and give its name as the part's NAME key.

B: images   L: supervised decoder layers   Q: queries   D: channels   P: predicates
h, w: the size of a feature level
"""

from typing import Any

from detectron2.config import CfgNode
from detectron2.utils.registry import Registry

from psg_blip.utils.errors import PsgError

# MODEL.RELATION_HEAD.NAME. Built as `cls(cfg, num_predicates)`. It takes a `Context` and BLIP-2's
# image tokens (or None), and gives (B, L, Q, P + 1) logits. The last is for "no relation".
RELATION_HEAD_REGISTRY = Registry("RELATION_HEAD")

# MODEL.CONTEXT_FUSION.NAME. Built as `cls(cfg)`. It maps (3, B, Q, D) queries to the same shape.
CONTEXT_FUSION_REGISTRY = Registry("CONTEXT_FUSION")

# MODEL.SOAG.NAME. Built as `cls(cfg)`. It takes the subjects' and the objects' (B, Q, h, w)
# boolean masks, and gives the relation decoder's attention mask, of the same shape.
SOAG_REGISTRY = Registry("SOAG")

# MODEL.MATCHER.NAME. Built as `cls(cfg)`, and called as `HungarianMatcher` is.
MATCHER_REGISTRY = Registry("MATCHER")

# MODEL.PREDICATE_LOSS.NAME. A subclass of `CrossEntropyLoss`, built as `cls(cfg, num_predicates)`.
PREDICATE_LOSS_REGISTRY = Registry("PREDICATE_LOSS")


def build_part(registry: Registry, cfg: CfgNode, *arguments: Any) -> Any:
    """Build the class that the registry's NAME key names, from the config and the arguments."""
    section = registry._name
    name = cfg.MODEL[section].NAME
    if name not in registry:
        known = ", ".join(known_name for known_name, _ in registry)
        raise PsgError(
            f"MODEL.{section}.NAME is {name!r}, and no such class is loaded; there are {known}. "
            "Give the module that registers it as --import MODULE"
        )
    return registry.get(name)(cfg, *arguments)
