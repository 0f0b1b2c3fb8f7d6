from collections import defaultdict

import pytest

from psg_blip_cli import COMMANDS
from tests.cli.commands import module_of, options_of, parser_of, shell_commands
from tests.helpers import psg_blip, python

# The name that an option has in every command, and the other names that it might have been given.
NAMES = {
    "--annotations": ["--annotation", "--annotation-file", "--dataset", "--ground-truth", "--gt"],
    "--config-file": ["--config", "--cfg"],
    "--device": ["--gpu", "--cpu"],
    "--image-root": ["--root", "--images", "--image-dir", "--image-folder", "--photo-root"],
    "--import": ["--imports", "--module"],
    "--output": ["--out", "--output-dir", "--output-folder"],
    "--segmenter": ["--segmentor", "--segmenter-weights"],
    "--threshold": ["--min-score", "--score-threshold"],
    "--top-k": ["--topk", "--max-edges"],
    "--weights": ["--checkpoint", "--model"],
}


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_load_no_torch(flag):
    result = python("-X", "importtime", "-c", "from psg_blip_cli import main; main()", flag)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "argparse" in loaded and not loaded & {"torch", "numpy", "psg_blip"}
    expected = COMMANDS if flag == "--help" else ["psg-blip 0."]
    assert all(text in result.stdout for text in expected)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_help_ends_with_an_example_that_parses(command, capsys):
    example = module_of(command).EXAMPLE
    with pytest.raises(SystemExit, match="0"):
        psg_blip(command, "--help")
    assert capsys.readouterr().out.split()[-len(example.split()) :] == example.split()

    examples = [words for words in shell_commands(example) if words[0] == "psg-blip"]
    assert command in [words[1] for words in examples]
    for _, name, *arguments in examples:
        parser_of(name).parse_args(arguments)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_argument_has_help_and_the_usual_name(command):
    assert not [action.dest for action in parser_of(command)._actions if not action.help]
    flags = options_of(command)
    for name, other_names in NAMES.items():
        assert not flags.keys() & other_names, f"the other commands call it {name}"
    assert not [flag for flag in flags if "_" in flag]
    if "--weights" in flags:
        assert "--import" in flags


def test_a_flag_is_a_switch_in_every_command_or_in_none():
    is_switch = defaultdict(set)
    for command in COMMANDS:
        for flag, action in options_of(command).items():
            is_switch[flag].add(action.nargs == 0)
    assert not [flag for flag, kinds in is_switch.items() if len(kinds) > 1]
