"""Vectors for the names of labels, from a file in GloVe's format or from a sentence encoder."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from psg_blip.structures import plain_name
from psg_blip.utils.downloads import is_hub_name, quiet_transformers
from psg_blip.utils.errors import PsgError


def word_vectors(names: Sequence[str], source: str) -> np.ndarray:
    """(names, width), each of length 1. `source` is a text file, or an encoder's folder or name on the hub."""
    texts = [plain_name(name).replace("_", " ") for name in names]
    vectors = (
        _from_file(texts, Path(source)) if Path(source).is_file() else _from_encoder(texts, source)
    )
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _from_file(texts: list[str], path: Path) -> np.ndarray:
    """A name gets the mean of those of its words that the file has, in any letter case."""
    words = [re.findall(r"[^\W_]+", text.lower()) for text in texts]
    wanted = {word for name in words for word in name}
    found: dict[str, np.ndarray] = {}
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            word, rest = [*line.split(maxsplit=1), "", ""][:2]
            if word.lower() in wanted and (word.lower() not in found or word.islower()):
                fields = rest.split()
                if len(fields) < 2 or not re.match(
                    r"[-+.]?\d", fields[0]
                ):  # a header, or GloVe's "at name@domain.com"
                    continue
                try:
                    vector = np.array(fields, np.float32)
                    if not np.isfinite(vector).all() or len(vector) != len(
                        next(iter(found.values()), vector)
                    ):
                        raise ValueError("it is not finite, or not as long as the others")
                except ValueError as error:
                    raise PsgError(
                        f"{path}, line {number}: cannot read the vector of {word!r}: {error}"
                    ) from None
                found[word.lower()] = vector
    for text, name in zip(texts, words, strict=True):
        if not found.keys() & name:
            raise PsgError(
                f"{path} has no vector for {text!r}; a line is a word and its numbers, with spaces between"
            )
    return np.stack(
        [np.mean([found[word] for word in name if word in found], axis=0) for name in words]
    )


@lru_cache(maxsize=1)
def _encoder(source: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    if not Path(source).is_dir() and (not is_hub_name(source) or source.endswith(".txt")):
        raise PsgError(
            f"no word vectors at {Path(source).absolute()}, and it is not a name on the model hub"
        )
    try:
        with quiet_transformers(), torch.random.fork_rng(devices=[]):
            model = AutoModel.from_pretrained(source, trust_remote_code=False, dtype=torch.float32)
        return AutoTokenizer.from_pretrained(source, trust_remote_code=False), model
    except (OSError, ValueError) as error:
        raise PsgError(
            f"cannot load the sentence encoder {source}; MODEL.LABELS.VECTORS takes a folder or a GloVe file: {error}"
        ) from None


@torch.no_grad()
def _from_encoder(texts: list[str], source: str) -> np.ndarray:
    """The mean over tokens, as sentence-transformers' models are pooled."""
    tokenizer, model = _encoder(source)
    tokens = tokenizer(texts, padding=True, truncation=True, max_length=32, return_tensors="pt")
    with torch.autocast("cpu", enabled=False):
        return (
            (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1).numpy()
        )
