"""Builds the ready-made model's weights from public data. The model card describes that data."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from tqdm import tqdm

from psg_blip.checkpoint.pack import pack
from psg_blip.config import SHIPPED_WEIGHTS
from psg_blip.data.annotations import read_annotations
from psg_blip.data.catalog import register_psg, unregister
from psg_blip.data.photos import read_photo
from psg_blip.data.records import Record, to_record
from psg_blip.engine import run
from psg_blip.formats.box_graph import BoxGraph
from psg_blip.segmenters import stuff_head
from psg_blip.segmenters.default import FrozenNetworks, Things, panoptic_graph, stuff_probs
from psg_blip.utils.errors import PsgError
from psg_blip.utils.files import require_unused

from . import sources
from .region_naming import RegionNamer, find_regions
from .stuff_training import UnlabelledPhoto, labelled_examples, patch_shares, train_stuff_head
from .translation import OPENPSG

SEED = 0
NAMED_PHOTOS = 320  # SigLIP names the regions of so many photos, which takes a second for each
RELATIONS_CARD = (
    "The relation model of the ready-made model. [Its card](../README.md) is one folder up.\n"
)


def rebuild(data: Path, output: Path, device: torch.device, options: Sequence[str] = ()) -> Path:
    """Train the stuff head, and then the relation model.

    Args:
        data: the folder of public data.
        output: a new folder, for the converted sources, the training run and the weights.
        device: where everything runs.
        options: KEY VALUE overrides of configs/ready_made.yaml.

    Returns:
        The folder of the weights, which is laid out as the package's own is.
    """
    require_unused(output)
    # Every file is read first, so that a missing one stops the work before it starts.
    coco_records = _coco_training_records(data)
    vrd_photos = sources.vrd_training_graphs(data, "psg.json")
    vrd_graphs = vrd_photos + sources.vrd_training_graphs(data, "graphs.json")
    action_graphs = sources.read_action_graphs(data / "boxes")

    weights = output / "weights"
    weights.mkdir(parents=True)
    shutil.copy(SHIPPED_WEIGHTS / "README.md", weights)
    segmented = _train_segmenter(coco_records, vrd_photos, device, weights / stuff_head.FILE_NAME)
    rng = np.random.default_rng(SEED)
    built = sources.build_sources(vrd_graphs, segmented, action_graphs, rng)
    checkpoint = train_relations(built, output, ["MODEL.DEVICE", str(device), *options])
    pack(checkpoint, weights / "relations", RELATIONS_CARD)
    return weights


def _coco_training_records(data: Path) -> list[Record]:
    """Each photo of train2017 once. Only its masks are used, as its relations are made by a rule."""
    path = data / "coco200/psg/psg.json"
    file = read_annotations(path)
    if file.vocabulary.classes != OPENPSG.classes:
        raise PsgError(f"{path} does not have COCO's 133 panoptic classes, in their order")
    images = {image.file_name: image for image in file.data if "train2017" in image.file_name}
    return [to_record(image, data / "coco200/coco", OPENPSG) for image in images.values()]


def _train_segmenter(
    coco_records: list[Record], vrd_photos: list[BoxGraph], device: torch.device, path: Path
) -> list[sources.Scene]:
    """Save the stuff head at `path`. Returns the VRD photos as that segmenter sees them."""
    networks = FrozenNetworks(device, amp=True)
    namer = RegionNamer(device)
    labelled = []
    for record in tqdm(coco_records, "COCO's photos"):
        labelled += labelled_examples(record, networks.patch_encoder)
    found = []
    unlabelled: list[UnlabelledPhoto] = []
    for graph in tqdm(vrd_photos, "VRD's photos"):
        photo = read_photo(graph.photo)
        things = networks.find_things(photo)
        features = networks.patch_encoder(photo).cpu()
        found.append((things, features))
        if len(unlabelled) < NAMED_PHOTOS:
            unlabelled.append(_with_named_regions(photo, things, features, namer))

    torch.manual_seed(SEED)
    head = train_stuff_head(labelled, unlabelled)
    path.write_bytes(save(head.state_dict()))

    scenes = []
    for graph, (things, features) in zip(vrd_photos, found, strict=True):
        photo = read_photo(graph.photo)
        segments = panoptic_graph(things, stuff_probs(head, features), photo, photo.shape[:2])
        scenes.append(sources.segmented_scene(graph, segments))
    return scenes


def _with_named_regions(
    photo: np.ndarray, things: Things, features: Tensor, namer: RegionNamer
) -> UnlabelledPhoto:
    free_share = patch_shares(things.segments == 0, features)
    regions = find_regions(features, free_share.numpy())
    similarities = namer(photo, regions)
    return UnlabelledPhoto(features, free_share, torch.tensor(regions).float(), similarities)


def train_relations(built: dict[str, sources.Source], output: Path, options: list[str]) -> Path:
    """Write each source to `output`/sources, train on them all, and return the checkpoint."""
    names = []
    for name, source in built.items():
        path = output / "sources" / f"{name}.json"
        sources.write_source(path, source)
        names.append(str(path))  # as a dataset's name, its path cannot clash with another's
        unregister(str(path))
        register_psg(str(path), path, path.parent, "train")
    settings = ["DATASETS.TRAIN", repr(names), "DATASETS.TEST", "()"]
    folder = output / "training"
    run.main(["--config-file", "ready_made.yaml", *settings, "OUTPUT_DIR", str(folder), *options])
    return folder / "model_final.pth"
