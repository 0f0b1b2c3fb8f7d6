"""The option --import, which loads a user's own models, parts and config keys."""

import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from .errors import PsgError

_imported: dict[str, None] = {}  # the modules' names, in their order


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
        if module.endswith(".py"):
            name = _name_of_file(Path(module))
        elif all(module.split(".")) and "/" not in module:
            name = module
            _search_folder(Path())
        else:
            raise PsgError(f"--import takes a module's name or a .py file, not {module!r}")
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            raise PsgError(f"--import {module}: {error}") from None
        _imported[name] = None


def user_modules() -> list[str]:
    """The names of the modules that --import has loaded, for a spawned process to load again.

    Such a process inherits `sys.path`, so the names are enough.
    """
    return [name for name in _imported if name in sys.modules]


def _search_folder(folder: Path) -> None:
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))


def _name_of_file(file: Path) -> str:
    """Make the file importable, and return the name to import it by."""
    if not file.is_file():
        raise PsgError(f"--import: no file at {file.absolute()}")
    _search_folder(file.parent)
    spec = None if "." in file.stem else find_spec(file.stem)
    if spec is None or Path(spec.origin or "").resolve() != file.resolve():
        raise PsgError(f"--import {file}: Python cannot import it as {file.stem!r}; rename it")
    return file.stem
