"""Mask2Former (Cheng et al., CVPR 2022), on which CATQ is built.

model                the meta-architecture
mask_model           what it shares with CATQ: from predictions to losses, or to a graph
pixel_decoder        the deformable encoder, and the mask features
transformer_decoder  the masked decoder, with its class and mask heads
predictions          the decoder's outputs, with their shapes
targets              the truth, sampled at points
matcher              the Hungarian assignment of queries to targets
criterion            the losses
postprocess          from queries to segments
panoptic             the rule that makes the segments disjoint
convert              the official files, in this package's names
"""

from .model import Mask2Former

__all__ = ["Mask2Former"]
