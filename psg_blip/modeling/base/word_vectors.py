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

MAX_TOKENS = 32  # of a name, for the encoder


def word_vectors(names: Sequence[str], source: str) -> np.ndarray:
    """Look up or compute a vector for each name.

    Args:
        names: of classes or predicates. A name may have several words.
        source: a text file in GloVe's format, or a sentence encoder's folder or hub name.

    Returns:
        (names, width). Each vector has length 1.
    """
    texts = [plain_name(name).replace("_", " ") for name in names]
    if Path(source).is_file():
        vectors = _from_glove_file(texts, Path(source))
    else:
        vectors = _from_encoder(texts, source)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _from_glove_file(texts: list[str], path: Path) -> np.ndarray:
    """A text gets the mean of those of its words that the file has, in any letter case."""
    words_by_text = [re.findall(r"[^\W_]+", text.lower()) for text in texts]
    table = _read_glove_file(path, wanted=set().union(*words_by_text))
    means = []
    for text, words in zip(texts, words_by_text, strict=True):
        vectors = [table[word] for word in words if word in table]
        if not vectors:
            raise PsgError(
                f"{path} has no vector for {text!r}; "
                "a line is a word and its numbers, with spaces between"
            )
        means.append(np.mean(vectors, axis=0))
    return np.stack(means)


def _read_glove_file(path: Path, wanted: set[str]) -> dict[str, np.ndarray]:
    """The vectors of the wanted words. Of several spellings, the one in lower case wins."""
    table: dict[str, np.ndarray] = {}
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line_number, line in enumerate(file, 1):
            columns = line.split(maxsplit=1)
            if len(columns) < 2 or columns[0].lower() not in wanted:
                continue
            word, numbers = columns
            if word.lower() in table and not word.islower():
                continue
            fields = numbers.split()
            if len(fields) < 2 or not re.match(r"[-+.]?\d", fields[0]):
                continue  # a header, or a token with a space, such as GloVe's "at name@domain.com"

            try:
                vector = np.array(fields, np.float32)
                first_vector = next(iter(table.values()), vector)
                if not np.isfinite(vector).all() or len(vector) != len(first_vector):
                    raise ValueError("it is not finite, or not as long as the others")
            except ValueError as error:
                raise PsgError(
                    f"{path}, line {line_number}: cannot read the vector of {word!r}: {error}"
                ) from None
            table[word.lower()] = vector
    return table


@lru_cache(maxsize=1)
def _load_encoder(source: str) -> tuple[Any, Any]:
    """The tokenizer and the model."""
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
            f"cannot load the sentence encoder {source}; "
            f"MODEL.LABELS.VECTORS takes a folder or a GloVe file: {error}"
        ) from None


@torch.no_grad()
def _from_encoder(texts: list[str], source: str) -> np.ndarray:
    """The sum over a text's tokens. Once normalised, it is sentence-transformers' mean pooling."""
    tokenizer, model = _load_encoder(source)
    tokens = tokenizer(
        texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
    )
    with torch.autocast("cpu", enabled=False):
        states = model(**tokens).last_hidden_state
    return (states * tokens["attention_mask"][..., None]).sum(1).numpy()
