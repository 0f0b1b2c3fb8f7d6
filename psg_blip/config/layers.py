"""A config is built in layers: the defaults, each _BASE_ file, the named file, the command line."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from detectron2.config import CfgNode

from psg_blip.utils.errors import PsgError

from .config_files import find_config_file, read_with_bases
from .defaults import default_config
from .nodes import Values, assign, differences, flatten
from .paths import CONFIGS
from .run_keys import OWN_DATASETS
from .suggestions import unknown_key_message

COMMAND_LINE = "the command line"
_YACS_ERRORS = (ValueError, TypeError, AssertionError, RecursionError)


@dataclass(frozen=True)
class Layer:
    """What one file, or the command line, sets."""

    source: str
    written: Values
    changed: Values  # those of `written` that differ from the layers below
    result: CfgNode  # the config up to and including this layer

    @property
    def is_shipped(self) -> bool:
        """Whether it is a file in the package's own folder of configs."""
        return Path(self.source).resolve().is_relative_to(CONFIGS.resolve())


def load_config(config_file: str | Path, options: Sequence[str] = ()) -> CfgNode:
    """Read a config file and apply overrides.

    Args:
        config_file: a path, or the name of a shipped config such as "demo.yaml".
        options: keys and values in turn, as on the command line.

    Returns:
        The whole config, not frozen.
    """
    return load_layers(config_file, options)[-1].result


def load_layers(config_file: str | Path, options: Sequence[str]) -> list[Layer]:
    """Like `load_config`, but it keeps what each source set.

    Returns:
        The deepest _BASE_ file first. The last two are the named file and the command line.
    """
    cfg = default_config()
    layers = []
    for file, values in read_with_bases(find_config_file(config_file)):
        try:
            layers.append(apply_layer(cfg, values, str(file)))
        except PsgError as error:
            raise PsgError(f"{file}: {error}") from None
    return [*layers, apply_layer(cfg, _as_pairs(options), COMMAND_LINE)]


def apply_layer(cfg: CfgNode, values: Values, source: str) -> Layer:
    """Check the values and set them in `cfg`, with whatever follows from them.

    Args:
        cfg: changed in place.
        values: as the user wrote them, so a number may be a text.
        source: the file that they come from, or `COMMAND_LINE`.

    Returns:
        The record of what was set.
    """
    before = flatten(cfg)
    for key, value in values.items():
        _set(cfg, key, value)
    after = flatten(cfg)
    written = {key: after[key] for key in values}
    _follow_schedule(cfg.SOLVER, list(written), before["SOLVER.EPOCHS"])
    _follow_annotations(cfg, written)
    return Layer(source, written, differences(written, before), cfg.clone())


def _follow_schedule(solver: CfgNode, keys: list[str], old_epochs: float) -> None:
    """A schedule is given in epochs or in steps. The later setting wins."""
    lengths = [key for key in keys if key in ("SOLVER.EPOCHS", "SOLVER.MAX_ITER")]
    if lengths and lengths[-1] == "SOLVER.EPOCHS":
        solver.MAX_ITER = 0
    if "SOLVER.DECAY_EPOCHS" in keys:
        if "SOLVER.STEPS" not in keys:
            solver.STEPS = ()
    elif "SOLVER.EPOCHS" in keys and old_epochs > 0:
        with suppress(TypeError):  # `check_types` names a list that holds no numbers
            solver.DECAY_EPOCHS = tuple(
                epoch * solver.EPOCHS / old_epochs for epoch in solver.DECAY_EPOCHS
            )


def _follow_annotations(cfg: CfgNode, written: Values) -> None:
    """A user's own annotation file takes the place of the datasets that were named before it."""
    named = (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)
    is_named = any(name in named for name in OWN_DATASETS.values())
    if written.get("DATASETS.ANNOTATIONS") and not is_named:
        assign(cfg, {key: [name] for key, name in OWN_DATASETS.items() if key not in written})


def _as_pairs(options: Sequence[str]) -> Values:
    if len(options) % 2 or any(key.startswith("-") for key in options[::2]):
        raise PsgError(f"overrides are KEY VALUE pairs, after all the flags: {' '.join(options)}")
    values: Values = {}
    for key, value in zip(options[::2], options[1::2], strict=True):
        values.pop(key, None)  # so that a repeated key takes its later place
        values[key] = value
    return values


def _set(cfg: CfgNode, key: str, value: object) -> None:
    current = cfg
    parts = key.split(".")
    for depth, part in enumerate(parts):
        is_section = isinstance(current, CfgNode)
        if is_section and part in current:
            current = current[part]
        elif is_section and current.is_new_allowed():
            _add(current, parts[depth:], value, key)
            return
        else:
            raise PsgError(unknown_key_message(key, cfg))
    if isinstance(current, CfgNode):
        raise PsgError(f"{key} is a section, which has the keys {', '.join(current)}")
    if value is None and current is None:
        return
    with suppress(*_YACS_ERRORS):
        if str(value) != "None":
            cfg.merge_from_list([key, _literal(value, like=current)])
            return
    raise PsgError(f"{key} takes a value like {current!r}, not {value!r:.200}")


def _literal(value: object, like: object) -> object:
    """yacs would refuse 2 for a number with a fraction, and read a folder named "2" as a number."""
    text = str(value)
    if isinstance(like, float) and text.removeprefix("-").isdecimal():
        return f"{text}.0"
    if isinstance(like, bool) and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if isinstance(like, str) and not isinstance(value, list):
        return repr(text)
    return value


def _add(section: CfgNode, parts: list[str], value: object, key: str) -> None:
    """Add a key under a section that the user declared with `CfgNode(new_allowed=True)`."""
    *inner_sections, name = parts
    for inner in inner_sections:
        section[inner] = CfgNode(new_allowed=True)
        section = section[inner]
    with suppress(*_YACS_ERRORS):
        section.merge_from_other_cfg(CfgNode({name: value}))
        if not isinstance(section[name], dict):
            return
    raise PsgError(f"{key} must be a number, a text, a boolean or a list, not {value!r:.200}")
