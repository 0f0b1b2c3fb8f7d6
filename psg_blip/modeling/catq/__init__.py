"""CATQ (Xu, Chen and Yanai, 2023) and, with BLIP-2, CATQ+ (Xu and Yanai).

model                    the meta-architecture; `CATQ.predict` follows the paper's figure
triplet_decoder          the subject, object and relation decoders
soag                     the relation decoder's attention mask
context_fusion           the Context Fusion Block
relation_head            the predicate classifier
relation_visual_decoder  equation 1: the queries attend to BLIP-2's tokens
text_guidance            equations 2 to 6: the loss that the true triplets' sentences give
panoptic_branch          the grounded model's fourth decoder, which is not in the paper
postprocess              from queries to a scene graph
config, weights          its config keys, and its part in saving and loading

The matcher is mask2former/matcher.py, and their losses are in mask2former/criterion.py.
"""

from .model import CATQ

__all__ = ["CATQ"]
