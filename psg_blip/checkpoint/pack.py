"""From a checkpoint to a packed folder, with a card for its author to complete."""

import re
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode

from psg_blip.config import model_class
from psg_blip.config.models import user_class_names
from psg_blip.utils.files import require_unused

from .loaded import LoadedCheckpoint
from .packed import write_packed
from .saving import checkpoint_content
from .weights import Weights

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

It holds only tensors and plain data, so loading it runs no code.{notes}

## Training data, scores and licence

The author has not stated them yet. A model that started from the official Mask2Former weights is
under their licence, CC BY-NC 4.0.

## Vocabulary

{vocabulary}
"""


def pack(
    checkpoint: str | Path,
    output: Path,
    card: str | None = None,
    config: str | Path | CfgNode | None = None,
) -> None:
    """Write the checkpoint's model, without its training state, to a new folder.

    Args:
        checkpoint: any psg-blip checkpoint or packed model.
        output: a new or empty folder.
        card: the text of its README.md. By default, one that describes the model is written.
        config: for a file that detectron2's checkpointer saved, the config it was trained with.
    """
    require_unused(output)
    loaded = LoadedCheckpoint(checkpoint, "cpu", config=config)
    weights = loaded.weights
    cfg = loaded.cfg
    if config is not None:
        # Only the model can tell whether the config fits the tensors, and what to leave out.
        weights = Weights(weights.source, checkpoint_content(loaded.build(), cfg))
        weights.give_architecture(cfg)
    assert weights.config is not None
    cfg.SEED = weights.config.SEED
    card = card or _card(weights, cfg)
    write_packed(output, cfg, weights.vocabulary, weights.state, card, weights.trained_on)


def _card(weights: Weights, cfg: CfgNode) -> str:
    model = model_class(cfg)
    notes = [
        f" Its frozen part `{part}` is fetched from {source}."
        for part, source in model.fetched_parts(cfg).items()
    ]
    if user_classes := user_class_names(cfg):
        notes.append(f" It needs its author's code for {', '.join(user_classes)}: give `--import`.")
    steps = (weights.trainer or {}).get("steps")
    kinds = ("things", "stuff", "predicates")
    return CARD.format(
        architecture=cfg.MODEL.META_ARCHITECTURE,
        parameters=sum(tensor.numel() for tensor in weights.state.values()),
        training=f"It was trained for {steps:,} steps." if steps else "",
        command=model.usage,
        notes="".join(notes),
        vocabulary="\n".join(_listed(kind, getattr(weights.vocabulary, kind)) for kind in kinds),
    )


def _listed(kind: str, names: Sequence[str]) -> str:
    """A Markdown list item, in which the names stay plain text."""
    escaped = [re.sub(r"([^\w\s,-]|_)", _as_entity, " ".join(name.split())) for name in names]
    return f"- {kind.capitalize()} ({len(names)}): {', '.join(escaped) or 'none'}"


def _as_entity(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};"
