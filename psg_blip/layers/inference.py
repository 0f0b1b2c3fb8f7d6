"""Fast inference: batches, and weights that are stored in the form that they are used in."""

import torch
from torch import nn

from psg_blip.utils.precision import has_bf16

from .casting import castable_layers
from .convolution import Conv2d

GPU_BATCH_SIZE = 8


def inference_batch_size(device: torch.device) -> int:
    """How many photos to run together. A batch saves a GPU's launches, and gains a CPU nothing."""
    return 1 if device.type == "cpu" else GPU_BATCH_SIZE


def store_in_bf16(model: nn.Module) -> None:
    """Keep a frozen model's matrices in bf16 alone, if its device computes in bf16.

    Under autocast the results are the same, and the memory is halved. From then on the model must
    run under autocast.
    """
    for layer in castable_layers(model):
        if has_bf16(layer.weight.device):
            for parameter in layer.parameters(recurse=False):
                parameter.data = parameter.data.bfloat16()


def optimise_for_inference(model: nn.Module, amp: bool) -> None:
    """Do once what each call would do to the weights. The model cannot be trained or saved after.

    Args:
        model: has its final weights, on its final device.
        amp: whether it will run under `mixed_precision`.
    """
    for layer in list(model.modules()):
        if isinstance(layer, Conv2d):
            layer.fold_frozen_norm()
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    if amp:
        store_in_bf16(model)
