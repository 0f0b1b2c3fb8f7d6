#!/usr/bin/env python
"""Writes docs/config.md from the keys' declarations. Run it after you add or change a key."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from psg_blip.config import POSITIVE, Key, OnResume
from psg_blip.config.defaults import default_config
from psg_blip.config.layers import load_config
from psg_blip.config.models import keys_of_class, registered_models
from psg_blip.config.nodes import flatten
from psg_blip.config.run_keys import UNREAD_KEYS

PAGE = Path(__file__).parent.parent / "docs/config.md"

INTRODUCTION = """\
<!-- tools/config_docs.py writes this page from the keys' declarations. Do not edit it by hand. -->

# Config keys

A config is a YAML file in detectron2's style. Any key can also be set at the end of the command:

```sh
psg-blip train --config-file configs/catq_plus_R50.yaml SOLVER.BASE_LR 0.0002 MODEL.CATQ.SOAG False
```

A later source wins: the defaults, each `_BASE_` file, the named file, and then the command line.
A setting that would have no effect is refused, and the message says what it needs. For a mistyped
key, the message suggests the nearest one. [Extending](extending.md#add-config-keys) shows how to
add your own keys. A file outside the package can name a shipped config as its base, as in
`_BASE_: psg_blip://catq_plus_R50.yaml`.

In the tables, a number must be over 0 unless its row says otherwise. Where `configs/base.yaml`
changes a default, its value is given too. The last column says when the key applies:

| Stage | Meaning |
|---|---|
| run | It says what a run reads, or where and how it computes. A checkpoint never sets it. |
| model | It describes the architecture. A checkpoint sets it, when that checkpoint is scored. |
| training | It is read only in training, so `--eval-only` refuses a change to it. |
| inference | A checkpoint sets it, and you may change it when you score that checkpoint. |

`--resume` refuses a change to any key, unless the key's row allows it.
"""

ON_RESUME = {
    OnResume.FIXED: "",
    OnResume.FREE: "; may change on resume",
    OnResume.MOVED_FILE: "; the file may move on resume",
    OnResume.LONGER_RUN: "; may change on resume, to train longer",
}


def page() -> str:
    """The whole text of docs/config.md."""
    models = {
        name: keys_of_class(model)
        for name, model in sorted(registered_models().items())
        if model.__module__.startswith("psg_blip.")
    }
    readers: dict[str, dict[str, Key]] = defaultdict(dict)  # key -> model -> declaration
    for model, keys in models.items():
        for name, key in keys.items():
            readers[name][model] = key

    defaults = flatten(default_config())
    base = flatten(load_config("base.yaml"))
    sections = defaultdict(list)
    for name, declarations in readers.items():
        key = next(iter(declarations.values()))
        cells = [
            f"`{name}`",
            _default(name, defaults, base),
            _meaning(key),
            _read_by(declarations, len(models)),
            key.stage.name.lower() + ON_RESUME[key.on_resume],
        ]
        sections[_section(name, is_section=name not in defaults)].append(f"| {' | '.join(cells)} |")

    lines = [INTRODUCTION]
    for section in sorted(sections, key=_page_order):
        lines += [f"## {section}", "", "| Key | Default | Meaning | Read by | Stage |"]
        lines += ["|---|---|---|---|---|", *sections[section], ""]
    lines += ["## Keys of detectron2 that are not read", ""]
    lines += ["Setting any other key of detectron2's is refused. You might expect these:", ""]
    lines += [f"- `{name}`: {reason}." for name, reason in UNREAD_KEYS.items()]
    return "\n".join(lines) + "\n"


def _section(name: str, is_section: bool) -> str:
    parts = name.split(".")
    if not is_section:
        parts.pop()
    if not parts:
        return "General"
    return ".".join(parts[:2]) if parts[0] == "MODEL" else parts[0]


def _page_order(section: str) -> tuple[bool, bool, str]:
    return section != "General", section.startswith("MODEL"), section


def _default(name: str, defaults: dict[str, Any], base: dict[str, Any]) -> str:
    if name not in defaults:
        return "detectron2's"
    text = _literal(defaults[name])
    if base[name] != defaults[name]:
        text += f"; in `base.yaml`, {_literal(base[name])}"
    return text


def _literal(value: Any) -> str:
    if isinstance(value, str) and value.startswith("https://"):
        return f"the address of `{value.rpartition('/')[2]}`"
    return f"`{value if isinstance(value, bool) else json.dumps(value)}`"


def _meaning(key: Key) -> str:
    sentences = [key.help]
    if key.length:
        sentences.append(f"It has {key.length} items.")
    if key.valid.choices:
        sentences.append(f"Values: {', '.join(map(_literal, key.valid.choices))}.")
    elif key.valid is not POSITIVE:
        sentences.append(f"Values: {key.valid.text}.")
    return " ".join(sentences)


def _read_by(declarations: dict[str, Key], num_models: int) -> str:
    """The models, grouped by what each needs for the key to have an effect."""
    groups = defaultdict(list)
    for model, key in declarations.items():
        groups[" and ".join(condition.text for condition in key.needs)].append(model)
    phrases = []
    for needs, models in groups.items():
        names = "all" if len(models) == num_models else ", ".join(models)
        phrases.append(f"{names}, with {needs}" if needs else names)
    return "; ".join(phrases)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
