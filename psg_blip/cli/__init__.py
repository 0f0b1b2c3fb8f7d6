"""The commands of psg-blip. psg_blip_cli.py lists them.

Each command is a module with three names: `EXAMPLE`, which ends its help; `add_arguments`, which
declares its options; and `run`, which takes their values.
"""

import argparse
from collections.abc import Sequence
from importlib import import_module

from psg_blip.utils.errors import exit_on_mistake
from psg_blip.utils.user_code import import_user_modules
from psg_blip_cli import COMMANDS, main

__all__ = ["main", "run_command"]


def run_command(name: str, arguments: Sequence[str]) -> None:
    """Run the command of this name. A user's mistake ends the process with one line."""
    with exit_on_mistake():
        command = COMMANDS[name]
        module = import_module(f".{command.module}", __package__)
        parser = argparse.ArgumentParser(
            f"psg-blip {name}",
            description=f"{command.purpose[0].upper()}{command.purpose[1:]}.",
            epilog=f"example:\n  {module.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(parser.add_argument)
        args = parser.parse_args(arguments)
        import_user_modules(getattr(args, "imports", ()))
        module.run(args)
