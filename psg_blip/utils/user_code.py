"""The option --import, which loads a user's own models, parts and config keys."""

import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from .errors import PsgError


def add_import_option(add_argument: Callable[..., object]) -> None:
    """Declare --import. Its values arrive as `args.imports`."""
    add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="your own code to load first: a module's name, or a .py file; may be repeated",
    )


def import_user_modules(modules: Iterable[str]) -> None:
    """Import each module, given as a .py file or as a name. The current folder is searched too."""
    for module in modules:
        is_file = module.endswith(".py")
        name = Path(module).stem if is_file else module
        folder = (Path(module).parent if is_file else Path()).resolve()
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        if is_file:
            _require_importable(Path(module))
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            raise PsgError(f"--import {module}: {error}") from None


def _require_importable(file: Path) -> None:
    if not file.is_file():
        raise PsgError(f"--import: no file at {file.absolute()}")
    spec = None if "." in file.stem else find_spec(file.stem)
    if spec is None or Path(spec.origin or "").resolve() != file.resolve():
        raise PsgError(f"--import {file}: Python cannot import it as {file.stem!r}; rename it")
