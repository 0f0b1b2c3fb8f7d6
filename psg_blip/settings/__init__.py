"""From config files and the command line to a run's config.

One rule holds throughout: a setting that the user changed has its effect, or is refused by name.

    config_files  reads a YAML file and its bases
    layers        applies the files and the overrides, in their order
    suggestions   finds the key that a mistyped one is nearest to
    effects       says whether a key has an effect, by its declaration
    ranges        checks a key's value against its declaration
    scoring       joins the settings with a checkpoint's, for --eval-only
    resuming      joins the settings with a stopped run's, for --resume
"""

from .layers import load_config

__all__ = ["load_config"]
