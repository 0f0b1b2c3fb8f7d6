"""Files of weights that are given by a URL, downloaded once into PyTorch's cache."""

import hashlib
import re
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import urlopen

import torch
from filelock import FileLock
from tqdm import tqdm

from .errors import PsgError

TIMEOUT_SECONDS = 60
DOWNLOAD_ADVICE = (
    "Fetch it another way, and give its path as MODEL.WEIGHTS or, for BLIP-2, "
    "as MODEL.BLIP2.WEIGHTS"
)
# The name of a file in detectron2's model zoo holds the start of its MD5.
DETECTRON2_NAME = re.compile(r"model_final_([0-9a-f]{6})\.pkl")


def is_url(source: str) -> bool:
    """Whether the source of some weights is a web address."""
    return source.startswith(("http://", "https://"))


def cached_download(url: str) -> Path:
    """The path of the URL's copy in the cache. It is downloaded if it is not there."""
    folder = Path(torch.hub.get_dir(), "psg_blip", hashlib.sha256(url.encode()).hexdigest()[:12])
    path = folder / (Path(urlparse(url).path).name or "weights")
    if path.is_file():
        return path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):  # one process downloads, and the others wait
            if not path.is_file():
                _download(url, path)
    except (OSError, HTTPException) as error:
        raise PsgError(f"cannot download {url}: {error}. {DOWNLOAD_ADVICE}") from None
    return path


def _download(url: str, path: Path) -> None:
    """The file gets its name only after it has passed the checks."""
    partial = path.with_name(path.name + ".partial")
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response, partial.open("wb") as file:
        expected_bytes = response.length
        with tqdm.wrapattr(file, "write", total=expected_bytes, desc=path.name) as counted_file:
            shutil.copyfileobj(response, counted_file)
        if response.headers.get_content_type() == "text/html":
            raise OSError("the server sent a web page")

    received_bytes = partial.stat().st_size
    if expected_bytes is not None and received_bytes != expected_bytes:
        raise OSError(f"only {received_bytes} of {expected_bytes} bytes arrived")
    if match := DETECTRON2_NAME.fullmatch(path.name):
        with partial.open("rb") as file:
            md5 = hashlib.file_digest(file, "md5").hexdigest()
        if not md5.startswith(match[1]):
            raise OSError(f"its MD5 does not begin with {match[1]}")
    partial.replace(path)
