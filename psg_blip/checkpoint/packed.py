"""A packed model: a folder to publish, which holds only tensors and plain data.

docs/formats.md describes its files.
"""

import hashlib
import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from psg_blip.config import OnResume
from psg_blip.config.declarations import declaration_of
from psg_blip.config.nodes import assign
from psg_blip.data.trained_on import TrainedOn
from psg_blip.modeling.base.label_table import ONE_HOT
from psg_blip.structures import Vocabulary
from psg_blip.utils.downloads import HubModel, means_hub
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import require_unused, written_whole
from psg_blip.utils.weight_files import State, is_url

from .stored_config import model_settings

FORMAT = "psg-blip model"
VERSION = 1
CONFIG = "config.json"
VOCABULARY = "vocabulary.json"
TENSORS = "model.safetensors"
CARD = "README.md"
TOKENIZER = "tokenizer"  # a subfolder, where training used a local tokenizer
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
HUB_ADVICE = "No file or folder has that path either. Give a checkpoint, or a packed folder"


def is_packed(source: str) -> bool:
    """Whether `source` is a folder or a name on the hub, and not a checkpoint file."""
    return not is_url(source) and (Path(source).is_dir() or means_hub(source))


def read_json(path: Path) -> Any:
    """The content of a JSON file. Any fault becomes a `PsgError` that names it."""
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise PsgError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def read_manifest(source: str) -> dict[str, Any]:
    """The config.json of a folder, or of a model on the hub. It may be another library's."""
    folder = Path(source)
    if not folder.is_dir():
        folder = HubModel(source, files=[CONFIG]).download(HUB_ADVICE)
    manifest = read_json(folder / CONFIG)
    if not isinstance(manifest, dict):
        raise PsgError(f"{folder / CONFIG} does not hold a JSON object")
    return manifest


def read_packed(source: str) -> dict[str, Any]:
    """The "config" (as YAML), "vocabulary" and "model" of a packed folder or hub name."""
    if Path(source).is_dir() and not Path(source, CONFIG).is_file():
        raise PsgError(
            f"{source} is a folder with no {CONFIG}. Give a checkpoint file, such as a run's "
            "model_final.pth, or a folder that `psg-blip pack` wrote"
        )
    manifest = read_manifest(source)
    if manifest.get("format") != FORMAT:
        raise PsgError(
            f"{source} was not written by `psg-blip pack`. "
            "A panoptic model of transformers goes in --segmenter"
        )
    if manifest.get("version") != VERSION:
        raise PsgError(
            f"{source} has format version {manifest.get('version')}; this psg-blip reads {VERSION}"
        )

    folder = Path(source)
    if not folder.is_dir():
        folder = HubModel(source, files=[CONFIG, VOCABULARY, TENSORS]).download(HUB_ADVICE)
    try:
        state = load_file(folder / TENSORS)
    except (OSError, SafetensorError) as error:
        raise PsgError(f"cannot read {folder / TENSORS} as weights: {error}") from None

    with (folder / TENSORS).open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != manifest.get("sha256"):
            raise PsgError(f"{folder / TENSORS} is damaged: its SHA-256 is not that in {CONFIG}")

    config = manifest.get("config")
    try:
        if config["MODEL"]["BLIP2"]["TOKENIZER"] == TOKENIZER:  # type: ignore[index]
            config["MODEL"]["BLIP2"]["TOKENIZER"] = str(folder / TOKENIZER)  # type: ignore[index]
    except (KeyError, TypeError):
        raise PsgError(f"{folder / CONFIG} has a damaged config") from None
    return {
        "config": yaml.safe_dump(config),
        "vocabulary": read_json(folder / VOCABULARY),
        "model": state,
        "trained_on": manifest.get("trained_on"),
    }


def write_packed(
    folder: Path,
    cfg: CfgNode,
    vocabulary: Vocabulary,
    state: State,
    card: str,
    trained_on: TrainedOn | None,
) -> None:
    """Write a new packed folder.

    Args:
        folder: a new or empty folder.
        cfg: the model's config. Only the model's settings and the user's own keys are written.
        vocabulary: its classes and predicates.
        state: its tensors.
        card: the text of the README.md.
        trained_on: the photos and classes that it has seen, if they are known.
    """
    require_unused(folder)
    config = _published_config(cfg)
    tokenizer = Path(cfg.MODEL.BLIP2.TOKENIZER)
    if cfg.MODEL.BLIP2.TOKENIZER and (tokenizer / TOKENIZER_FILES[0]).is_file():
        config["MODEL"]["BLIP2"]["TOKENIZER"] = TOKENIZER
        _copy_tokenizer(tokenizer, folder / TOKENIZER)

    # safetensors takes no two tensors that share memory, and no tensor with gaps.
    tensors = {name: tensor.contiguous().clone() for name, tensor in state.items()}
    content = save(tensors, metadata={"format": "pt"})
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "sha256": hashlib.sha256(content).hexdigest(),
        "config": config,
        "trained_on": trained_on and trained_on.encode(),
    }
    files = {
        TENSORS: content,
        VOCABULARY: _encode_json(asdict(vocabulary)),
        CARD: card.encode(),
        # The manifest comes last, so a folder that was cut short does not load.
        CONFIG: _encode_json(manifest),
    }
    for name, content in files.items():
        with written_whole(folder / name) as file:
            file.write(content)


def _copy_tokenizer(source: Path, target: Path) -> None:
    main_file, *settings_files = TOKENIZER_FILES
    target.mkdir(parents=True)
    shutil.copy(source / main_file, target)
    for name in settings_files:
        if (source / name).is_file():
            settings = _without_file_names(read_json(source / name))
            (target / name).write_bytes(_encode_json(settings))


def _encode_json(content: Any) -> bytes:
    return json.dumps(content, indent=1, ensure_ascii=False).encode() + b"\n"


def _without_file_names(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.endswith(("_path", "_file"))}


def _published_config(cfg: CfgNode) -> dict[str, Any]:
    """The settings that a checkpoint applies. A local file's name goes, and a hub name stays."""
    settings = {"TEST.AMP": cfg.TEST.AMP, "SEED": cfg.SEED}
    for name, value in sorted(model_settings(cfg).items()):
        if not name.startswith("MODEL.VOCABULARY."):
            settings[name] = "" if _names_local_file(name, value) else value
    published = CfgNode()
    assign(published, settings)
    return published


def _names_local_file(name: str, value: Any) -> bool:
    key = declaration_of(name)
    if key is None or key.on_resume != OnResume.MOVED_FILE:
        return False
    return value not in (key.default, ONE_HOT) and not means_hub(value)
