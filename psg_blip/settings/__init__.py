"""Checks a run's settings, and joins them with a checkpoint's.

One rule holds throughout: a setting that the user changed has its effect, or is refused by name.

    effects       says whether a key has an effect, by its declaration
    ranges        checks a key's value against its declaration
    scoring       joins the settings with a checkpoint's, for --eval-only
    resuming      joins the settings with a stopped run's, for --resume
"""

from psg_blip.config.layers import load_config

__all__ = ["load_config"]
