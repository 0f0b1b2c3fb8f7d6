"""From text to the Q-Former's token ids."""

import re
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode

from psg_blip.utils.errors import PsgError

BERT = "google-bert/bert-base-uncased"
Tokenize = Callable[[str], list[int]]


def clean_caption(text: str) -> str:
    """The text as LAVIS gives captions to the Q-Former: in lower case, and without full stops.

    LAVIS also cuts a caption short. This does not, as text guidance needs every triplet.
    """
    return " ".join(re.sub(r'[.!"()*#:;~]', " ", text.lower()).split())


def tokenizer_source(settings: CfgNode) -> str:
    """The folder or the hub name of the tokenizer for MODEL.BLIP2. It is empty for a random one."""
    if settings.TOKENIZER or not settings.WEIGHTS:
        return settings.TOKENIZER
    return settings.WEIGHTS if Path(settings.WEIGHTS, "tokenizer.json").is_file() else BERT


def load_tokenizer(source: str, vocabulary_size: int) -> Tokenize:
    """A function from text to ids, none of which is 0.

    Args:
        source: a folder or a hub name. With none, words are hashed, which suits a random BLIP-2.
        vocabulary_size: the Q-Former's.
    """
    if not source:
        return partial(_hash_words, vocabulary_size)

    from transformers import AutoTokenizer  # slow to import

    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise PsgError(
            f"cannot load the tokenizer {source}; MODEL.BLIP2.TOKENIZER takes a folder: {error}"
        ) from None
    if tokenizer.vocab_size > vocabulary_size or tokenizer.pad_token_id != 0:
        raise PsgError(
            f"the tokenizer {source} is not that of this BLIP-2's {vocabulary_size} words; "
            "set MODEL.BLIP2.TOKENIZER"
        )
    return lambda text: tokenizer(text, verbose=False)["input_ids"]


def _hash_words(vocabulary_size: int, text: str) -> list[int]:
    """1 for the start, and then an id from 2 on for each word."""
    hashes = [zlib.crc32(word.encode()) for word in text.lower().split()]
    return [1, *(2 + number % (vocabulary_size - 2) for number in hashes)]
