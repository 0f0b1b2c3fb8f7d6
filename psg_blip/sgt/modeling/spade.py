"""A generator with spatially adaptive normalisation (Park et al., CVPR 2019), and a PatchGAN.

Images are (B, 3, H, W) in −1…1. A painted layout is (B, L, H / 2, W / 2).
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

LEAKY_RELU_SLOPE = 0.2


def _conv3x3(in_channels: int, out_channels: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, stride, padding=1)


def spade(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Normalise `x`, then scale and shift each pixel. All three are (B, C, H, W).

    The paper uses batch norm. Here each pixel is normalised over its channels, so that no image
    depends on the others of its batch.
    """
    normalised = F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2)
    return normalised * (1 + scale) + shift


class SpadeBlock(nn.Module):
    """A residual block of two convolutions, each after a SPADE.

    Args:
        in_channels: of the input.
        out_channels: of the output.
        condition_channels: of the map from which the scales and the shifts are made.
    """

    def __init__(self, in_channels: int, out_channels: int, condition_channels: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(in_channels, out_channels, 1)
        # From the condition to a scale and a shift for each of the two convolutions.
        self.read = nn.Sequential(
            _conv3x3(condition_channels, out_channels),
            nn.ReLU(),
            nn.Conv2d(out_channels, 4 * out_channels, 1),
        )
        self.first = _conv3x3(out_channels, out_channels)
        self.second = _conv3x3(out_channels, out_channels)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        """The result has the height and width of `condition`, to which `x` is enlarged."""
        x = F.interpolate(self.narrow(x), condition.shape[2:])
        scale1, shift1, scale2, shift2 = self.read(condition).chunk(4, 1)
        hidden = self.first(F.leaky_relu(spade(x, scale1, shift1), LEAKY_RELU_SLOPE))
        return x + self.second(F.leaky_relu(spade(hidden, scale2, shift2), LEAKY_RELU_SLOPE))


class Generator(nn.Module):
    """An encoder and a SPADE decoder.

    At each scale, the decoder's condition is the layout and the encoder's features.

    Args:
        widths: the channels at each scale, from fine to coarse.
        layout_dim: L.
    """

    def __init__(self, widths: Sequence[int], layout_dim: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList()
        for finer, width in pairwise([4, *widths]):  # the input is RGB and the mask
            self.encoder.append(_conv3x3(finer, width, stride=2))
        self.blocks = nn.ModuleList()
        for width, coarser in pairwise([*widths, widths[-1]]):
            self.blocks.append(SpadeBlock(coarser, width, width + layout_dim))
        self.to_pixels = nn.Sequential(
            nn.LeakyReLU(LEAKY_RELU_SLOPE), _conv3x3(widths[0], 3 * 4), nn.PixelShuffle(2)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, known_mask: Tensor, layout: Tensor) -> Tensor:
        """Generate the whole canvas.

        Args:
            image: (B, 3, H, W), the canvas with the photo on it.
            known_mask: (B, 1, H, W), 1 on the photo and 0 on the margins.
            layout: (B, L, H / 2, W / 2).

        Returns:
            (B, 3, H, W), in fp32.
        """
        x = torch.cat([image, known_mask], 1).contiguous(memory_format=torch.channels_last)
        conditions = []
        for scale, conv in enumerate(self.encoder):
            x = F.leaky_relu(conv(x), LEAKY_RELU_SLOPE)
            if scale > 0:
                layout = F.avg_pool2d(layout, 2, ceil_mode=True)
            conditions.append(torch.cat([x, layout.to(x.dtype)], 1))
        for block, condition in zip(reversed(self.blocks), reversed(conditions), strict=True):
            x = block(x, condition)
        return self.to_pixels(x).float()


class Discriminator(nn.Module):
    """Scores each patch of an image, given its layout. The weights are spectrally normalised.

    Args:
        widths: the channels after each halving. The layout joins after the first.
        layout_dim: L.
    """

    def __init__(self, widths: Sequence[int], layout_dim: int) -> None:
        super().__init__()
        self.convs: Any = nn.ModuleList([spectral_norm(_conv3x3(3, widths[0], stride=2))])
        for finer, width in pairwise([widths[0] + layout_dim, *widths[1:]]):
            self.convs.append(spectral_norm(_conv3x3(finer, width, stride=2)))
        self.convs.append(spectral_norm(_conv3x3(widths[-1], 1)))

    def update_spectral_norms(self) -> None:
        """Run one power iteration.

        It is called once a step, and not once a forward pass, so that all processes keep the
        same norms. PyTorch iterates whenever a weight is read in training mode.
        """
        self.train()
        with torch.no_grad():
            for conv in self.convs:
                conv.parametrizations.weight()
        self.eval()

    def forward(self, image: Tensor, layout: Tensor, *, frozen: bool) -> Tensor:
        """Score the patches.

        Args:
            image: (B, 3, H, W).
            layout: (B, L, H / 2, W / 2).
            frozen: whether to keep the gradient from the discriminator's weights.

        Returns:
            (B, 1, h, w) in fp32. A high score says that the patch is real.
        """
        x = image.contiguous(memory_format=torch.channels_last)
        for index, conv in enumerate(self.convs):
            if index == 1:
                x = torch.cat([x, layout.to(x.dtype)], 1)
            if index >= 1:
                x = F.leaky_relu(x, LEAKY_RELU_SLOPE)
            weight = conv.weight.detach() if frozen else conv.weight
            bias = conv.bias.detach() if frozen else conv.bias
            x = F.conv2d(x, weight, bias, conv.stride, conv.padding)
        return x.float()
