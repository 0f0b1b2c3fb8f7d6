"""Saving and loading models. docs/formats.md describes the files.

saving         writes a checkpoint
weights        reads one, and gives its tensors to a model
stored_config  reads its config, and applies it to a run's
transfer       starts training from a model that has other parts or labels
loaded         builds the model for inference, from a checkpoint alone
pack, packed   make and read a folder to publish
"""

from .saving import save_checkpoint
from .weights import Weights

__all__ = ["Weights", "save_checkpoint"]
