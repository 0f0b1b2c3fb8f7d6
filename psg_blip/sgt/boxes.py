"""The geometry of the layout stage.

Boxes are (…, 4) XYXY, as fractions of the canvas. The "window" is the box of the photo on the
canvas. Four values for the sides are in the order left, top, right, bottom.

B: graphs   N: nodes, padded
"""

import torch
from torch import Tensor

TOUCH_DISTANCE = 0.015  # a box this near to the photo's edge may go on beyond it
MIN_SIZE = 1e-3


def sizes(boxes: Tensor) -> Tensor:
    """(…, 2): the width and the height, each at least MIN_SIZE."""
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=MIN_SIZE)


def centres(boxes: Tensor) -> Tensor:
    """(…, 2): x and y."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def border_distances(boxes: Tensor) -> Tensor:
    """(…, 4): from each side of a box to that side of the canvas."""
    return torch.cat([boxes[..., :2], 1 - boxes[..., 2:]], -1)


def intersection(boxes: Tensor, others: Tensor) -> Tensor:
    """(…): the area that two boxes share. The arguments broadcast."""
    top_left = torch.maximum(boxes[..., :2], others[..., :2])
    bottom_right = torch.minimum(boxes[..., 2:], others[..., 2:])
    return (bottom_right - top_left).clamp(min=0).prod(-1)


def iou(boxes: Tensor, others: Tensor) -> Tensor:
    """(…): intersection over union. The arguments broadcast."""
    shared = intersection(boxes, others)
    union = intersection(boxes, boxes) + intersection(others, others) - shared
    return shared / union.clamp(min=1e-12)


def ciou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """(…): the complete IoU loss (Zheng et al., AAAI 2020).

    torchvision's makes the host wait for the GPU, and is NaN for the empty boxes of padding.
    """
    top_left = torch.minimum(boxes, targets)[..., :2]
    bottom_right = torch.maximum(boxes, targets)[..., 2:]
    squared_diagonal = sizes(torch.cat([top_left, bottom_right], -1)).square().sum(-1)
    distance_loss = (centres(boxes) - centres(targets)).square().sum(-1) / squared_diagonal

    angles = torch.atan2(*sizes(boxes).unbind(-1))
    target_angles = torch.atan2(*sizes(targets).unbind(-1))
    aspect_loss = (2 / torch.pi * (angles - target_angles)).square()

    iou_loss = 1 - iou(boxes, targets)
    aspect_weight = aspect_loss / (iou_loss + aspect_loss).clamp(min=1e-7)
    return iou_loss + distance_loss + aspect_loss * aspect_weight.detach()


def disparities(boxes: Tensor) -> Tensor:
    """From (B, N, 4) to (B, N, N, 4): x_i − x_j, y_i − y_j, log(w_i / w_j) and log(h_i / h_j)."""
    coordinates = torch.cat([centres(boxes), sizes(boxes).log()], -1)
    return coordinates[:, :, None] - coordinates[:, None]


def margin_boxes(window: Tensor) -> Tensor:
    """(…, 4 sides, 4): the strip of the canvas that lies beyond each side of the window."""
    x0, y0, x1, y1 = window.unbind(-1)
    zero = torch.zeros_like(x0)
    one = torch.ones_like(x0)
    strips = [
        (zero, zero, x0, one),
        (zero, zero, one, y0),
        (x1, zero, one, one),
        (zero, y1, one, one),
    ]
    return torch.stack([torch.stack(strip, -1) for strip in strips], -2)


def touched_sides(boxes: Tensor, window: Tensor) -> Tensor:
    """(…, 4) bool: the sides at which the photo's frame may cut a box, and a margin follows."""
    margins = border_distances(window)
    return (border_distances(boxes) - margins < TOUCH_DISTANCE) & (margins > 0)


def grow(boxes: Tensor, lengths: Tensor) -> Tensor:
    """Move each side outward by about its one of the (…, 4) lengths, but never past the canvas."""
    limits = border_distances(boxes)
    steps = limits * (lengths / limits.clamp(min=MIN_SIZE)).tanh()
    return boxes + torch.cat([-steps[..., :2], steps[..., 2:]], -1)


def place_within(containers: Tensor, positions: Tensor, max_sizes: Tensor) -> Tensor:
    """Put a box inside each container.

    Args:
        containers: (…, 4) boxes.
        positions: (…, 2). At 0 the box is at the container's left or top, and at 1 at its end.
        max_sizes: (…, 2), the box's width and height. It shrinks if the container is smaller.

    Returns:
        (…, 4) boxes.
    """
    container_sizes = containers[..., 2:] - containers[..., :2]
    box_sizes = torch.minimum(max_sizes, container_sizes)
    top_left = containers[..., :2] + positions * (container_sizes - box_sizes)
    return torch.cat([top_left, top_left + box_sizes], -1)
