"""The entry point of the psg-blip command.

It lies outside the package, as importing the package loads PyTorch and takes some seconds. So
`--help` and `--version` answer at once. Each command is a module in `psg_blip/cli/`.
"""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple


class Command(NamedTuple):
    module: str  # in psg_blip.cli
    purpose: str


GROUPS = {
    "use a model": {
        "predict": Command("predict", "write graphs, pictures and a page for photos"),
        "show": Command("show", "draw a dataset's annotations, or saved predictions"),
        "export": Command("export", "write saved predictions in another tool's format"),
    },
    "prepare data": {
        "import": Command("import_dataset", "build a dataset from your labels"),
        "check": Command("check", "validate a dataset"),
    },
    "train": {
        "demo": Command("demo", "train and score a small model on drawn scenes"),
        "finetune": Command("finetune", "adapt the ready-made model to your dataset, on a laptop"),
        "train": Command("train", "train or evaluate a model from a config"),
        "doctor": Command("doctor", "check a machine before a long run"),
        "pack": Command("pack", "turn a checkpoint into a folder to publish"),
        "rebuild": Command("rebuild", "train the ready-made model again from public data"),
    },
    "measure": {
        "evaluate": Command("evaluate", "run a model on a dataset, and score it"),
        "score": Command("score", "score saved predictions, and say why triplets were missed"),
        "compare": Command("compare", "compare saved predictions, with confidence intervals"),
    },
    "extend a scene": {
        "complete": Command("complete", "suggest what graphs lack, and find doubtful relations"),
        "outpaint": Command("outpaint", "widen a photo, by way of its graph"),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
EXAMPLE = """example:
  psg-blip predict photos/ --output graphs

`psg-blip COMMAND --help` shows the options of a command."""


def _overview() -> str:
    lines = ["Panoptic scene graph generation."]
    for job, commands in GROUPS.items():
        lines += ["", f"{job}:"]
        lines += [f"  {name:<10}{command.purpose}" for name, command in commands.items()]
    return "\n".join(lines)


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"psg-blip {version('psg-blip')}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. `argv` is by default the process's own arguments."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        "psg-blip",
        usage="psg-blip [--help] [--version] COMMAND ...",
        description=_overview(),
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the above")
    name = parser.parse_args(words[:1]).command
    try:
        cli = import_module("psg_blip.cli")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    cli.run_command(name, words[1:])
