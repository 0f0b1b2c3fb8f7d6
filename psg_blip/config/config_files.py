"""Reads a YAML config file, and the files that it names as its _BASE_."""

from pathlib import Path
from typing import Any

import yaml

from psg_blip.utils.errors import PsgError

from .nodes import Values, flatten
from .paths import CONFIGS

MAX_FILE_BYTES = 2**24
# "_BASE_: psg_blip://demo.yaml" names a shipped config, wherever the package is installed.
SHIPPED_PREFIX = "psg_blip://"


def find_config_file(config_file: str | Path) -> Path:
    """The file at this path or, if there is none, the shipped config of this name."""
    shipped = CONFIGS / str(config_file).removeprefix("configs/")
    for path in (Path(config_file), shipped):
        if path.is_file():
            return path
    raise PsgError(f"no config file at {Path(config_file).absolute()}")


def read_with_bases(path: Path, children: tuple[Path, ...] = ()) -> list[tuple[Path, Values]]:
    """Read a config file and its bases.

    Args:
        path: the file.
        children: the files that led to this one.

    Returns:
        Each file with the values that it sets. A base comes before the file that names it.
    """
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
            files += read_with_bases(_base_path(str(base), path), (*children, path.resolve()))
        return [*files, (path, flatten(content))]
    except (PsgError, OSError, ValueError, TypeError, RuntimeError, yaml.YAMLError) as error:
        raise PsgError(f"{path}: {error}") from None


def _base_path(base: str, child: Path) -> Path:
    if base.startswith(SHIPPED_PREFIX):
        return CONFIGS / base.removeprefix(SHIPPED_PREFIX)
    return child.parent / Path(base).expanduser()


class _Loader(yaml.SafeLoader):
    """PyYAML would let a repeated key, such as a second SOLVER section, replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise PsgError(f"line {key.start_mark.line + 1}: {key.value} is there twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)
