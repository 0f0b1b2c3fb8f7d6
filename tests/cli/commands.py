"""The commands' parsers, for the tests of the help and of the manual."""

import argparse
import shlex
from functools import cache
from importlib import import_module

from psg_blip_cli import COMMANDS


def module_of(command):
    return import_module(f"psg_blip.cli.{COMMANDS[command].module}")


@cache
def parser_of(command):
    parser = argparse.ArgumentParser(command, allow_abbrev=False)
    module_of(command).add_arguments(parser.add_argument)
    return parser


def options_of(command):
    """Each flag's argparse action."""
    return parser_of(command)._option_string_actions


def shell_commands(script):
    """The words of each simple command in a shell script, without the comments."""
    for line in script.replace("\\\n", " ").splitlines():
        words = []
        for word in shlex.split(line, comments=True):
            if word in ("&&", "||", "|", ";"):
                yield words
                words = []
            else:
                words.append(word)
        if words:
            yield words
