"""Reads files of weights, and loads their tensors into modules. No code in a file is run.

A `source` is a file's path or its URL.
"""

import logging
import re
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .array_pickle import read_array_pickle
from .errors import PsgError
from .url_files import DOWNLOAD_ADVICE, cached_download, is_url

logger = logging.getLogger(__name__)

State = dict[str, Tensor]
MAX_FAULTS_SHOWN = 3
# The part of PyTorch's long message that says which object it refused to build.
REFUSED_OBJECT = re.compile(r"GLOBAL \S+|(?<=WeightsUnpickler error:)\s*(?!.*GLOBAL)\S.*")


def local_file(source: str) -> Path:
    """The path itself, or the path of a URL's copy, which is downloaded the first time."""
    if is_url(source):
        return cached_download(source)
    if not Path(source).is_file():
        raise PsgError(f"no file of weights at {Path(source).absolute()}")
    return Path(source)


def read_file(source: str) -> dict[str, Any]:
    """Read a detectron2 .pkl or a PyTorch file.

    Returns:
        The dict in the file. It holds the tensors itself, or under the key "model".
    """
    path = local_file(source)
    try:
        content = read_array_pickle(path) if path.suffix.lower() == ".pkl" else _torch_load(path)
    except Exception as error:  # a damaged pickle can raise almost anything
        message = f"cannot read {source} as weights: {_cause(error)}"
        if is_url(source):
            path.unlink(missing_ok=True)  # a server that gives no length may have cut it short
            message += f". {DOWNLOAD_ADVICE}"
        raise PsgError(message) from None
    if not isinstance(content, dict) or not isinstance(content.get("model", content), dict):
        raise PsgError(f"cannot read {source} as weights: it holds no dict of them")
    return content


def _torch_load(path: Path) -> Any:
    is_archive = zipfile.is_zipfile(path)
    if is_archive:
        _check_checksums(path)
    return torch.load(path, map_location="cpu", weights_only=True, mmap=is_archive)


def _check_checksums(path: Path) -> None:
    """PyTorch writes a checksum for each tensor, but reads none."""
    with zipfile.ZipFile(path) as archive:
        has_checksums = any(member.CRC for member in archive.infolist())
        if has_checksums and (damaged := archive.testzip()):
            raise zipfile.BadZipFile(f"it is damaged: {damaged} fails its checksum")


def _cause(error: Exception) -> str:
    if refused := REFUSED_OBJECT.search(str(error)):
        return f"only tensors are allowed, and it holds: {refused[0].strip()}"
    return repr(error)[:200]


def tensors_of(content: dict[str, Any]) -> State:
    """The tensors in what `read_file` returned. Arrays are converted, and the rest is left out."""
    state = {}
    for key, value in content.get("model", content).items():
        if isinstance(value, np.ndarray):
            value = torch.tensor(value)
        if isinstance(value, Tensor):
            state[str(key)] = value
    return state


def read_tensors(source: str) -> State:
    """The tensors in a detectron2 .pkl or a PyTorch file."""
    return tensors_of(read_file(source))


def rename(state: State, rules: list[tuple[str, str]]) -> State:
    """Apply each regular expression and its replacement, in order, to every key."""
    for pattern, replacement in rules:
        state = {re.sub(pattern, replacement, key): value for key, value in state.items()}
    return state


def split_in_proj(state: State, names: tuple[str, str, str]) -> State:
    """Split each packed projection of an `nn.MultiheadAttention` into three linear layers.

    Args:
        state: tensors, among them `in_proj_weight` (3 D, D) and `in_proj_bias` (3 D,).
        names: the names of the layers for the query, the key and the value.

    Returns:
        The same tensors, with `<name>.weight` (D, D) and `<name>.bias` (D,) in their place.
    """
    result = {key: value for key, value in state.items() if "in_proj_" not in key}
    for key, packed in state.items():
        if "in_proj_" in key:
            for name, part in zip(names, packed.chunk(3), strict=True):
                result[key.replace("in_proj_", f"{name}.")] = part
    return result


def is_under(key: str, parts: tuple[str, ...]) -> bool:
    """Whether a tensor's name is one of these, or is in a module that is. A dot may end a part."""
    prefixes = tuple(part.removesuffix(".") + "." for part in parts)
    return f"{key}.".startswith(prefixes)


def load_exactly(
    module: nn.Module, state: State, source: str, name: str, leave: tuple[str, ...] = ()
) -> None:
    """Load tensors into a module. Any that is missing, unknown or of another shape is an error.

    Args:
        module: the module to fill.
        state: its tensors.
        source: where they came from, for messages.
        name: what to call the module in messages.
        leave: the names of tensors or submodules that are neither checked nor loaded.
    """
    wanted = {key: value for key, value in module.state_dict().items() if not is_under(key, leave)}
    state = {key: value for key, value in state.items() if not is_under(key, leave)}
    if faults := _misfits(state, wanted):
        message = f"{source} does not fit {name}: {'; '.join(faults[:MAX_FAULTS_SHOWN])}"
        if len(faults) > MAX_FAULTS_SHOWN:
            message += f", and {len(faults) - MAX_FAULTS_SHOWN} more"
        raise PsgError(message)
    module.load_state_dict(state, strict=False)

    counts = Counter(key.split(".")[0] for key in state)
    parts = ", ".join(f"{part} {count}" for part, count in counts.items())
    logger.info(f"{name} took tensors from {source}: {parts}")


def _misfits(state: State, wanted: State) -> list[str]:
    faults = [f"it lacks {key}" for key in wanted if key not in state]
    faults += [f"the model has no {key}" for key in state if key not in wanted]
    for key, value in wanted.items():
        if key in state and state[key].shape != value.shape:
            faults.append(f"{key} is {tuple(state[key].shape)}, not {tuple(value.shape)}")
    return faults
