"""From a checkpoint to a packed folder, with a card for its author to complete."""

import re
from collections.abc import Sequence
from pathlib import Path

from psg_blip.config import model_class
from psg_blip.utils.files import require_unused

from .loaded import LoadedCheckpoint
from .packed import write_packed

CARD = """---
library_name: psg-blip
tags:
- scene-graph-generation
---

# {architecture}

A psg-blip model with {parameters:,} numbers in its weights. {training}

Give this folder, or its name on the hub, wherever psg-blip takes a checkpoint:

```sh
psg-blip {command}
```

It holds only tensors and plain data, so loading it runs no code.{blip2}

## Training data, scores and licence

The author has not stated them yet. A model that started from the official Mask2Former weights is
under their licence, CC BY-NC 4.0.

## Vocabulary

{vocabulary}
"""


def pack(checkpoint: str | Path, output: Path, card: str | None = None) -> None:
    """Write the checkpoint's model, without its training state, to a new folder.

    Args:
        checkpoint: any psg-blip checkpoint or packed model.
        output: a new or empty folder.
        card: the text of its README.md. By default, one that describes the model is written.
    """
    require_unused(output)
    trained = LoadedCheckpoint(checkpoint, "cpu")
    weights = trained.weights
    assert weights.config is not None
    trained.cfg.SEED = weights.config.SEED
    card = card or _card(trained)
    write_packed(output, trained.cfg, weights.vocabulary, weights.state, card, weights.trained_on)


def _card(trained: LoadedCheckpoint) -> str:
    weights = trained.weights
    steps = (weights.trainer or {}).get("steps")
    blip2 = trained.cfg.MODEL.BLIP2.WEIGHTS
    kinds = ("things", "stuff", "predicates")
    return CARD.format(
        architecture=trained.name,
        parameters=sum(tensor.numel() for tensor in weights.state.values()),
        training=f"It was trained for {steps:,} steps." if steps else "",
        command=model_class(trained.cfg).usage,
        blip2=f" Its frozen BLIP-2 is fetched from {blip2}." if blip2 else "",
        vocabulary="\n".join(_listed(kind, getattr(weights.vocabulary, kind)) for kind in kinds),
    )


def _listed(kind: str, names: Sequence[str]) -> str:
    """A Markdown list item, in which the names stay plain text."""
    escaped = [re.sub(r"([^\w\s,-]|_)", _as_entity, " ".join(name.split())) for name in names]
    return f"- {kind.capitalize()} ({len(names)}): {', '.join(escaped) or 'none'}"


def _as_entity(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};"
