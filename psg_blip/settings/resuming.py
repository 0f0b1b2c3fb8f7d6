"""The settings of --resume. A resumed run is the same run, so its own settings hold.

What the user has changed since is applied over them. A change that would make it another run is
refused.
"""

import filecmp
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode

from psg_blip.checkpoint import Weights
from psg_blip.config import OnResume
from psg_blip.config.declarations import declaration_of
from psg_blip.config.defaults import default_config
from psg_blip.config.layers import COMMAND_LINE, Layer, apply_layer
from psg_blip.config.nodes import Values, assign, differences, flatten
from psg_blip.utils.downloads import means_hub
from psg_blip.utils.errors import PsgError
from psg_blip.utils.weight_files import is_url

from .effects import ineffective, refuse, why_no_effect

# Where the run works now. These never come from the checkpoint.
PLACE = ("OUTPUT_DIR", "MODEL.DEVICE")
# Runs from before checkpoints recorded their settings could name these, but to no effect.
ONCE_IGNORED = ("DATALOADER.SAMPLER_TRAIN", "DATALOADER.REPEAT_THRESHOLD", "SOLVER.WARMUP_METHOD")


class Settings(NamedTuple):
    """What a run was asked to do. Its checkpoints record this."""

    asked: Values
    from_files: Values | None  # before the command line's overrides; None if it is not known


def recorded_settings(weights: Weights) -> Settings:
    """The settings of the run that wrote a checkpoint. A key that is newer has its default."""
    assert weights.config is not None
    record = (weights.trainer or {}).get("settings")
    if record is None:
        return Settings(flatten(weights.config), None)
    defaults = flatten(default_config())
    from_files = defaults | record["from_files"] if record["from_files"] else None
    return Settings(defaults | record["asked"], from_files)


def resumed_config(layers: list[Layer], weights: Weights, has_file: bool) -> tuple[CfgNode, Values]:
    """The config to resume a run with.

    Args:
        layers: the files and the command line.
        weights: the run's last checkpoint.
        has_file: whether the user named a config file. The default one changes nothing.

    Returns:
        The run's own config with the user's changes, and the earlier value of each changed key.
    """
    if weights.config is None or not weights.trainer:
        raise PsgError(
            f"{weights.source} holds no training state. To start from it, give it as MODEL.WEIGHTS"
        )
    *files, command_line = layers
    recorded = recorded_settings(weights)
    now = flatten(command_line.result)
    keys = _changed_in_files(files, recorded) if has_file else []
    keys += command_line.written
    if "DATASETS.ANNOTATIONS" in keys:
        keys += ["DATASETS.TRAIN", "DATASETS.TEST"]
    changes = differences({key: now[key] for key in keys}, recorded.asked)
    if changes.get("SEED", 0) < 0:
        del changes["SEED"]  # it asks for any seed

    cfg = default_config()
    defaults = flatten(cfg)
    assign(cfg, recorded.asked | {key: now[key] for key in PLACE})
    if "settings" not in weights.trainer:
        assign(cfg, {key: defaults[key] for key in ONCE_IGNORED})
        changes = {key: value for key, value in changes.items() if not _is_forgotten(key, recorded)}
    before = flatten(cfg)
    apply_layer(cfg, changes, COMMAND_LINE)
    # A part of the schedule that is given holds, though another part has changed.
    assign(cfg, {key: now[key] for key in keys if on_resume(key) == OnResume.LONGER_RUN})

    refuse(text for key, text in ineffective(layers, cfg).items() if key in changes)
    after = flatten(cfg)
    return cfg, {key: before.get(key) for key in differences(after, before)}


def on_resume(key: str) -> OnResume:
    """How a key may change when a run is resumed. A user's own key may not."""
    declaration = declaration_of(key)
    return declaration.on_resume if declaration else OnResume.FIXED


def _is_forgotten(key: str, recorded: Settings) -> bool:
    """An early checkpoint holds a local file's weights, and has forgotten the file's name."""
    is_file = on_resume(key) == OnResume.MOVED_FILE and key != "MODEL.WEIGHTS"
    return is_file and not recorded.asked[key]


def _changed_in_files(files: list[Layer], recorded: Settings) -> list[str]:
    """The keys whose values in the files are not those that the run started with."""
    if recorded.from_files is not None:
        return list(differences(flatten(files[-1].result), recorded.from_files))
    # With no such record, a shipped file is taken to be as it was.
    return [key for layer in files if not layer.is_shipped for key in layer.written]


def forbidden_changes(cfg: CfgNode, earlier: Values, is_longer: bool) -> list[str]:
    """Find the changes that would make a resumed run another run.

    Args:
        cfg: the config now.
        earlier: the run's own value of each key that has changed.
        is_longer: whether the schedule has more steps than it had.

    Returns:
        A phrase for each, such as "SEED from 1 to 2".
    """
    now = flatten(cfg)
    phrases = []
    for key, old in earlier.items():
        rule = on_resume(key)
        is_allowed = (
            rule == OnResume.FREE
            or (rule == OnResume.LONGER_RUN and is_longer)
            or (rule == OnResume.MOVED_FILE and _has_moved(old, now[key]))
        )
        if not is_allowed and not why_no_effect(key, cfg):
            phrases.append(f"{key} from {old!r} to {now[key]!r}")
    return phrases


def _has_moved(old: str, new: str) -> bool:
    """Whether `new` is a local copy of `old`, or takes the place of a file that is gone."""
    if not old or not Path(new).exists():
        return False
    if is_url(old) or means_hub(old):
        return Path(old).name == Path(new).name
    was_a_path = "/" in old or "." in old
    return was_a_path and (not Path(old).exists() or _same_content(Path(old), Path(new)))


def _same_content(first: Path, second: Path) -> bool:
    if first.is_dir() or second.is_dir():
        return first.name == second.name
    return filecmp.cmp(first, second, shallow=False)
