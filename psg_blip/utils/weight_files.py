"""Fetching, reading and loading files of weights. The readers build tensors and plain data, and run no other code."""

import hashlib
import logging
import pickle
import re
import shutil
import zipfile
from collections import Counter
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import urlopen

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor, nn
from tqdm import tqdm

from .errors import PsgError

logger = logging.getLogger(__name__)

State = dict[str, Tensor]
FETCH_BY_HAND = "Fetch it another way, and give its path as MODEL.WEIGHTS or, for BLIP-2, as MODEL.BLIP2.WEIGHTS"


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def local_file(source: str) -> Path:
    """The path itself, or a URL's copy in PyTorch's cache, which is downloaded if it is not there."""
    if not is_url(source):
        if not Path(source).is_file():
            raise PsgError(f"no file of weights at {Path(source).absolute()}")
        return Path(source)
    folder = Path(torch.hub.get_dir(), "psg_blip", hashlib.sha256(source.encode()).hexdigest()[:12])
    path = folder / (Path(urlparse(source).path).name or "weights")
    if not path.is_file():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / ".lock"):  # one process downloads, and the others wait
                if not path.is_file():
                    _download(source, path)
        except (OSError, HTTPException) as error:
            raise PsgError(f"cannot download {source}: {error}. {FETCH_BY_HAND}") from None
    return path


def _download(url: str, path: Path) -> None:
    partial = path.with_name(path.name + ".partial")
    with urlopen(url, timeout=60) as response, partial.open("wb") as file:
        size = response.length
        with tqdm.wrapattr(file, "write", total=size, desc=path.name) as counted:
            shutil.copyfileobj(response, counted)
        if response.headers.get_content_type() == "text/html":
            raise OSError("the server sent a web page")
    if size is not None and partial.stat().st_size != size:
        raise OSError(f"only {partial.stat().st_size} of {size} bytes arrived")
    if match := re.fullmatch(
        r"model_final_([0-9a-f]{6})\.pkl", path.name
    ):  # detectron2's names begin their MD5
        with partial.open("rb") as content:
            if not hashlib.file_digest(content, "md5").hexdigest().startswith(match[1]):
                raise OSError(f"its MD5 does not begin with {match[1]}")
    partial.replace(path)


def _plain_dtype(*arguments: Any) -> np.dtype:
    if (dtype := np.dtype(*arguments)).kind not in "biuf":
        raise pickle.UnpicklingError(
            f"it asks for an array of {dtype}, and only numbers are allowed"
        )
    return dtype


class _ArrayUnpickler(pickle.Unpickler):
    ALLOWED = {
        "collections.OrderedDict",
        "_codecs.encode",
        "numpy._core.multiarray.scalar",
        "numpy._core.numeric._frombuffer",
    }
    # The real ones could make an array of objects from raw bytes.
    STAND_INS = {
        "numpy.dtype": _plain_dtype,
        "numpy.ndarray": None,
        "numpy._core.multiarray._reconstruct": lambda *_: np.empty(0),
    }

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # as NumPy 1 named it
        if f"{module}.{name}" in self.STAND_INS:
            return self.STAND_INS[f"{module}.{name}"]
        if f"{module}.{name}" not in self.ALLOWED:
            raise pickle.UnpicklingError(
                f"it asks for {module}.{name}, and only arrays are allowed"
            )
        return super().find_class(module, name)


def read_file(source: str) -> dict[str, Any]:
    """The dict in a detectron2 .pkl or a PyTorch file."""
    path = local_file(source)
    try:
        if path.suffix.lower() == ".pkl":
            with path.open("rb") as file:
                content = _ArrayUnpickler(file, encoding="latin1").load()
        else:
            is_archive = zipfile.is_zipfile(path)
            if is_archive:
                _check_crcs(path)
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=is_archive)
    except Exception as error:  # a damaged pickle can raise almost anything
        cause = re.search(r"GLOBAL \S+|(?<=WeightsUnpickler error:)\s*(?!.*GLOBAL)\S.*", str(error))
        if is_url(source):  # a server that gives no length can cut a file unseen
            path.unlink(missing_ok=True)
        reason = (
            f"only tensors are allowed, and it holds: {cause[0].strip()}"
            if cause
            else repr(error)[:200]
        )
        advice = f". {FETCH_BY_HAND}" if is_url(source) else ""
        raise PsgError(f"cannot read {source} as weights: {reason}{advice}") from None
    if not isinstance(content, dict) or not isinstance(content.get("model", content), dict):
        raise PsgError(f"cannot read {source} as weights: it holds no dict of them")
    return content


def _check_crcs(path: Path) -> None:
    """PyTorch writes a checksum for each tensor, but reads none."""
    with zipfile.ZipFile(path) as archive:
        has_checksums = any(member.CRC for member in archive.infolist())
        if has_checksums and (damaged := archive.testzip()):
            raise zipfile.BadZipFile(f"it is damaged: {damaged} fails its checksum")


def tensors_of(content: dict[str, Any]) -> State:
    state = content.get("model", content)
    return {
        str(key): value if isinstance(value, Tensor) else torch.tensor(value)
        for key, value in state.items()
        if isinstance(value, Tensor | np.ndarray)
    }


def read_tensors(source: str) -> State:
    return tensors_of(read_file(source))


def rename(state: State, rules: list[tuple[str, str]]) -> State:
    """Apply each regular expression and its replacement, in order, to every key."""
    for pattern, replacement in rules:
        state = {re.sub(pattern, replacement, key): value for key, value in state.items()}
    return state


def split_in_proj(state: State, names: tuple[str, str, str]) -> State:
    """Split nn.MultiheadAttention's packed tensors among three layers: the query's, the key's and the value's."""
    state = dict(state)
    for key in [key for key in state if "in_proj_" in key]:
        for name, part in zip(names, state.pop(key).chunk(3), strict=True):
            state[key.replace("in_proj_", f"{name}.")] = part
    return state


def is_under(key: str, parts: tuple[str, ...]) -> bool:
    """Whether the tensor is one of these parts, or lies within one. A part may end in a dot."""
    return f"{key}.".startswith(tuple(f"{part.removesuffix('.')}." for part in parts))


def load_exactly(
    module: nn.Module, state: State, source: str, name: str, leave: tuple[str, ...] = ()
) -> None:
    """Load a state that has just the module's tensors, in their shapes. The parts in `leave` are let be."""
    wanted = {key: value for key, value in module.state_dict().items() if not is_under(key, leave)}
    state = {key: value for key, value in state.items() if not is_under(key, leave)}
    faults = [f"it lacks {key}" for key in wanted if key not in state]
    faults += [f"the model has no {key}" for key in state if key not in wanted]
    faults += [
        f"{key} is {tuple(state[key].shape)}, not {tuple(value.shape)}"
        for key, value in wanted.items()
        if key in state and state[key].shape != value.shape
    ]
    if faults:
        more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise PsgError(f"{source} does not fit {name}: {'; '.join(faults[:3])}{more}")
    module.load_state_dict(state, strict=False)
    parts = Counter(key.split(".")[0] for key in state)
    logger.info(
        f"{name} took tensors from {source}: {', '.join(f'{part} {n}' for part, n in parts.items())}"
    )
