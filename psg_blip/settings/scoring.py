"""The settings of --eval-only: a checkpoint's architecture, and the user's inference settings."""

from detectron2.config import CfgNode

from psg_blip.checkpoint import Weights
from psg_blip.config.layers import Layer
from psg_blip.config.nodes import Values, assign, differences, flatten

from .effects import Stage, ineffective, refuse, stage_of
from .resuming import recorded_settings


def scoring_config(layers: list[Layer], weights: Weights, has_file: bool) -> tuple[CfgNode, Values]:
    """The config to score these weights with.

    Args:
        layers: the files and the command line.
        weights: what is scored.
        has_file: whether the user named a config file. The default one changes nothing.

    Returns:
        The config, and the file's settings of the architecture that the checkpoint overrules.
    """
    *files, command_line = layers
    cfg = command_line.result.clone()
    weights.give_architecture(cfg)
    trained = flatten(files[-1].result)
    overruled = {}
    if weights.config is not None:
        trained = recorded_settings(weights).asked
        cfg.TEST.AMP = weights.config.TEST.AMP
        written = _written_in_files(files, weights) if has_file else {}
        assign(cfg, _of_stage(written, Stage.INFERENCE))
        overruled = _of_stage(differences(written, trained), Stage.MODEL)

    # The command that trained a checkpoint may be given again, with --eval-only added.
    changes = differences(command_line.written, trained)
    assign(cfg, _of_stage(changes, Stage.MODEL))
    assign(cfg, _of_stage(command_line.written, Stage.INFERENCE))

    faults = ineffective(layers, cfg)
    if weights.config is not None:
        values = flatten(command_line.result)
        faults = {key: text for key, text in faults.items() if values[key] != trained.get(key)}
    for key, value in _of_stage(changes, Stage.TRAINING).items():
        if value != "":
            faults[key] = f"{key} has no effect with --eval-only, as it is for training"
    refuse(faults.values())
    return cfg, {key: value for key, value in overruled.items() if key in files[-1].written}


def _of_stage(values: Values, stage: Stage) -> Values:
    return {key: value for key, value in values.items() if stage_of(key) == stage}


def _written_in_files(files: list[Layer], weights: Weights) -> Values:
    """The files' settings, less those that they also had when the checkpoint was trained.

    So a size that the training's command line set is not undone by naming its config file again.
    """
    keys = set(files[-1].written)
    for layer in files:
        keys.update(layer.changed)
    values = {key: value for key, value in flatten(files[-1].result).items() if key in keys}
    recorded = recorded_settings(weights)
    if recorded.from_files is not None:
        return differences(values, recorded.from_files)
    if not files[-1].is_shipped:
        return values
    # With no such record, a shipped file sets only what the checkpoint leaves at its default.
    defaults = flatten(files[0].result)
    set_in_training = differences(recorded.asked, defaults)
    return {key: value for key, value in values.items() if key not in set_in_training}
