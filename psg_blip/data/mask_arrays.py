"""Masks from another segmenter, as the arrays that a user gives `Predictor`.

N: masks   H, W: the upright photo's height and width
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from psg_blip.structures.masks import IdMap, RunLengths
from psg_blip.utils.errors import PsgError

MAX_MASKS = 500
Labels = Sequence[str | int] | Mapping[int, str | int] | np.ndarray


class GivenMasks(NamedTuple):
    """N disjoint masks and, if the user gave them, each one's class as a name or an index."""

    masks: RunLengths
    labels: list[str | int] | None


def from_arrays(masks: Any, labels: Labels | None, size: tuple[int, ...]) -> GivenMasks:
    """Check a user's masks and labels, and make the masks disjoint.

    Args:
        masks: (N, H, W) binary masks, of which the smaller lies on top where they overlap; or an
            (H, W) map of ids, in which 0 and less are void. It may be an array, a tensor or a list.
        labels: N names or indices of classes. For a map they are in the order of its ids, or a
            dict by id.
        size: (H, W).
    """
    array = _as_array(masks, size)
    id_map = _from_map(array) if array.ndim == 2 else _from_stack(array)
    if isinstance(labels, Mapping):
        ids = id_map.ids.tolist()
        if array.ndim == 3 or set(ids) - labels.keys():
            raise PsgError("a dict of labels needs a map of ids, and an entry for each id in it")
        labels = [labels[segment_id] for segment_id in ids]
    checked_labels = None if labels is None else _as_list(labels, len(id_map.ids))
    return GivenMasks(id_map.run_lengths(), checked_labels)


def require_few_masks(count: int) -> None:
    """Refuse more masks than `MAX_MASKS`, because a model relates every pair of them."""
    if count > MAX_MASKS:
        raise PsgError(f"there are {count} masks, over the limit of {MAX_MASKS}")


def _as_array(masks: Any, size: tuple[int, ...]) -> np.ndarray:
    if isinstance(masks, torch.Tensor):
        masks = masks.detach().cpu()
    try:
        array = np.asarray(masks)
    except (ValueError, TypeError) as error:
        raise PsgError(f"the masks are not arrays of one size: {error}") from None
    if array.shape == (0,):  # an empty list
        array = array.reshape(0, *size)
    if array.ndim not in (2, 3) or array.shape[-2:] != size or array.dtype.kind not in "biuf":
        raise PsgError(
            f"the masks are {array.shape} {array.dtype}, "
            f"but the upright photo needs {size}, or N of those"
        )
    return array


def _from_map(pixels: np.ndarray) -> IdMap:
    if pixels.dtype.kind == "f":
        raise PsgError("a map of ids must hold integers")
    ids = np.unique(pixels[pixels > 0])
    require_few_masks(len(ids))
    return IdMap(pixels, ids)


def _from_stack(masks: np.ndarray) -> IdMap:
    require_few_masks(len(masks))
    pixels = np.zeros(masks.shape[1:], np.int32)
    largest_first = np.argsort([-np.count_nonzero(mask) for mask in masks], kind="stable")
    for index in largest_first:
        mask = masks[index]
        if mask.dtype != bool and not ((mask == 0) | (mask == 1) | (mask == 255)).all():
            raise PsgError(f"mask {index} holds other values than 0 and 1; threshold it first")
        pixels[mask != 0] = index + 1
    return IdMap(pixels, np.arange(1, len(masks) + 1))


def _as_list(labels: Any, count: int) -> list[str | int]:
    if np.ndim(labels) == 1 and len(labels) == count:
        values = [_plain_value(label) for label in labels]
        if all(_is_name_or_index(value) for value in values):
            return values
    raise PsgError(
        f"there are {count} masks, so the labels must be {count} names or indices, "
        f"not {labels!r:.80}"
    )


def _plain_value(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic | torch.Tensor) else label


def _is_name_or_index(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    return type(value) is int  # and so not a bool
