"""Public models from the Hugging Face hub, downloaded once into its cache."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .errors import PsgError

WEIGHT_FILES = ("config.json", "model.safetensors")
FILE_SUFFIXES = {".pth", ".pt", ".pkl", ".ckpt", ".bin", ".safetensors", ".txt", ".json"}


def is_hub_name(source: str) -> bool:
    """Whether the text has the form owner/model."""
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source))


def means_hub(source: str) -> bool:
    """Whether it is a name on the hub, and not a local path that has the same form."""
    path = Path(source)
    return is_hub_name(source) and not path.exists() and path.suffix.lower() not in FILE_SUFFIXES


@dataclass(frozen=True)
class HubModel:
    """A model on the hub.

    Attributes:
        name: "owner/model".
        revision: a commit. It is fixed for the models whose features our weights were trained on.
        files: the files that are needed. No other file of the repository is fetched.
    """

    name: str
    revision: str = "main"
    files: Sequence[str] = WEIGHT_FILES

    @property
    def folder_name(self) -> str:
        """The name without its owner."""
        return self.name.split("/")[1]

    def cached(self) -> Path | None:
        """The model's folder, if the cache holds all its files. This needs no network."""
        from huggingface_hub import try_to_load_from_cache

        paths = [
            try_to_load_from_cache(self.name, file, revision=self.revision) for file in self.files
        ]
        if all(isinstance(path, str) for path in paths):
            return Path(str(paths[0])).parent
        return None

    def download(self, advice: str) -> Path:
        """The model's folder. Files that the cache lacks are fetched, with a progress bar.

        Args:
            advice: what the user can do if the download fails. It ends the error's message.
        """
        from huggingface_hub import hf_hub_download

        try:
            paths = [
                hf_hub_download(self.name, file, revision=self.revision) for file in self.files
            ]
        except Exception as error:  # the hub's client raises its HTTP library's errors too
            cause = (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")
            raise PsgError(f"cannot download {self.name}: {cause}. {advice}") from None
        return Path(paths[0]).parent

    def folder(self, advice: str) -> Path:
        """The cached folder or, the first time, the downloaded one. `download` has `advice`."""
        if folder := self.cached():
            return folder
        print(f"Downloading {self.name}. This happens once.", file=sys.stderr)
        return self.download(advice)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the progress bars and reports that transformers prints as it reads a model."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(
        lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
