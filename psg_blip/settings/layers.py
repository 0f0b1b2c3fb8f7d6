"""A config is built in layers: the defaults, each _BASE_ file, the named file, the command line."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from psg_blip.config import CONFIGS, add_psg_config
from psg_blip.utils.errors import PsgError

Values = dict[str, Any]  # by dotted key, as in "SOLVER.BASE_LR"
COMMAND_LINE = "the command line"
MAX_FILE_BYTES = 2**24
OWN_DATASETS = {"DATASETS.TRAIN": "own_train", "DATASETS.TEST": "own_test"}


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


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_psg_config(cfg)
    cfg.MODEL.DEVICE = "auto"
    return cfg


def flatten(node: Mapping[str, Any], prefix: str = "") -> Values:
    """Each value under its dotted key. Tuples become lists, so that values can be compared."""
    values: Values = {}
    for name, value in node.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, Mapping)
        inner = flatten(value, f"{key}.") if is_section else {key: _with_lists(value)}
        if repeated := inner.keys() & values.keys():
            raise PsgError(f"{min(repeated)} is set twice")
        values |= inner
    return values


def _with_lists(value: Any) -> Any:
    return list(map(_with_lists, value)) if isinstance(value, list | tuple) else value


def assign(cfg: CfgNode, values: Values) -> None:
    """Set values that are known to be sound, such as another config's. Unknown keys are skipped."""
    for key in values.keys() & flatten(cfg).keys():
        *sections, name = key.split(".")
        node = reduce(getattr, sections, cfg)
        node[name] = tuple(values[key]) if isinstance(node[name], tuple) else values[key]


def load_config(config_file: str | Path, options: Sequence[str]) -> CfgNode:
    """A config file, with KEY VALUE overrides. A shipped config is found by its name too."""
    return load_layers(config_file, options)[-1].result


def load_layers(config_file: str | Path, options: Sequence[str]) -> list[Layer]:
    """The deepest _BASE_ file comes first. The last two are the named file and the command line."""
    shipped = CONFIGS / str(config_file).removeprefix("configs/")
    path = next((path for path in (Path(config_file), shipped) if path.is_file()), None)
    if path is None:
        raise PsgError(f"no config file at {Path(config_file).absolute()}")

    cfg = default_config()
    layers = []
    for file, values in _with_bases(path, ()):
        try:
            layers.append(apply_layer(cfg, values, str(file)))
        except PsgError as error:
            raise PsgError(f"{file}: {error}") from None
    return [*layers, apply_layer(cfg, _as_pairs(options), COMMAND_LINE)]


def apply_layer(cfg: CfgNode, values: Values, source: str) -> Layer:
    """Set the values in `cfg`, with whatever follows from them."""
    before = flatten(cfg)
    for key, value in values.items():
        _set(cfg, key, value)
    after = flatten(cfg)
    written = {key: after[key] for key in values}
    _follow_schedule(cfg.SOLVER, list(written), before["SOLVER.EPOCHS"])
    _follow_annotations(cfg, written)
    changed = {key: value for key, value in written.items() if value != before[key]}
    return Layer(source, written, changed, cfg.clone())


def _follow_schedule(solver: CfgNode, keys: list[str], old_epochs: float) -> None:
    """A schedule is given in epochs or in steps. The later setting wins."""
    lengths = [key for key in keys if key in ("SOLVER.EPOCHS", "SOLVER.MAX_ITER")]
    if lengths[-1:] == ["SOLVER.EPOCHS"]:
        solver.MAX_ITER = 0
    if "SOLVER.DECAY_EPOCHS" in keys:
        if "SOLVER.STEPS" not in keys:
            solver.STEPS = ()
    elif "SOLVER.EPOCHS" in keys and old_epochs > 0:
        with suppress(TypeError):  # `check_ranges` names a list that holds no numbers
            solver.DECAY_EPOCHS = tuple(
                epoch * solver.EPOCHS / old_epochs for epoch in solver.DECAY_EPOCHS
            )


def _follow_annotations(cfg: CfgNode, written: Values) -> None:
    """A user's own annotation file takes the place of the datasets that were named before it."""
    named = (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)
    if written.get("DATASETS.ANNOTATIONS") and all(n not in named for n in OWN_DATASETS.values()):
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
    for part in key.split("."):
        choices = current if isinstance(current, CfgNode) else {}
        if part not in choices:
            near = get_close_matches(part.upper(), choices, 1)
            hint = f"; did you mean {near[0]}?" if near else ""
            raise PsgError(f"there is no config key {key}{hint}")
        current = current[part]
    if isinstance(current, CfgNode):
        raise PsgError(f"{key} is a section, which has the keys {', '.join(current)}")
    if value is None and current is None:
        return

    # yacs would refuse 2 for a number with a fraction, and read a folder named "2" as a number.
    literal = value
    if isinstance(current, float) and str(value).removeprefix("-").isdecimal():
        literal = f"{value}.0"
    elif isinstance(current, bool) and str(value).lower() in ("true", "false"):
        literal = str(value).lower() == "true"
    elif isinstance(current, str) and not isinstance(value, list):
        literal = repr(str(value))
    with suppress(ValueError, TypeError, AssertionError, RecursionError):
        if value is not None and str(value) != "None":
            cfg.merge_from_list([key, literal])
            return
    raise PsgError(f"{key} takes a value like {current!r}, not {value!r:.200}")


class _Loader(yaml.SafeLoader):
    """PyYAML would let a repeated key, such as a second SOLVER section, replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise PsgError(f"line {key.start_mark.line + 1}: {key.value} is there twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _with_bases(path: Path, children: tuple[Path, ...]) -> list[tuple[Path, Values]]:
    """Each file's own values, bases first. `children` are the files that led to this one."""
    try:
        if path.resolve() in children:
            raise PsgError("it is its own _BASE_")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PsgError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        content = yaml.load(path.read_bytes(), _Loader)
        if not isinstance(content, dict):
            raise PsgError("it must hold config keys and their values")
        bases = content.pop("_BASE_", [])
        files = []
        for base in bases if isinstance(bases, list) else [bases]:
            base_path = path.parent / Path(str(base)).expanduser()
            files += _with_bases(base_path, (*children, path.resolve()))
        return [*files, (path, flatten(content))]
    except (PsgError, OSError, ValueError, TypeError, RuntimeError, yaml.YAMLError) as error:
        raise PsgError(f"{path}: {error}") from None
