"""Builds the ready-made model's weights from public data. The model card describes that data."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from tqdm import tqdm

from psg_blip.checkpoint.pack import pack
from psg_blip.config import SHIPPED_WEIGHTS
from psg_blip.data.catalog import register_psg, unregister
from psg_blip.data.photos import read_photo
from psg_blip.data.records import Record
from psg_blip.engine import run
from psg_blip.formats.box_graph import BoxGraph
from psg_blip.segmenters import stuff_head
from psg_blip.segmenters.default import DefaultSegmenter
from psg_blip.segmenters.morphology import patch_coverage
from psg_blip.segmenters.networks import FrozenNetworks, PhotoFeatures
from psg_blip.utils.files import require_unused

from . import public_data
from .region_naming import RegionNamer, find_regions
from .scenes import Scene, segmented_scene
from .sources import Source, action_sources, vrd_sources, write_source
from .stuff_training import UnlabelledPhoto, labelled_examples, train_stuff_head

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
    coco_records = public_data.coco_training_records(data)
    vrd_photos = public_data.vrd_training_graphs(data, "psg.json")
    vrd_graphs = vrd_photos + public_data.vrd_training_graphs(data, "graphs.json")
    action_graphs = public_data.read_action_graphs(data / "boxes")

    weights = output / "weights"
    weights.mkdir(parents=True)
    shutil.copy(SHIPPED_WEIGHTS / "README.md", weights)
    segmented = _train_segmenter(coco_records, vrd_photos, device, weights / stuff_head.FILE_NAME)
    rng = np.random.default_rng(SEED)
    sources = vrd_sources(vrd_graphs, segmented, rng)
    sources |= action_sources(action_graphs, segmented, rng)
    checkpoint = train_relations(sources, output, ["MODEL.DEVICE", str(device), *options])
    pack(checkpoint, weights / "relations", RELATIONS_CARD)
    return weights


def _train_segmenter(
    coco_records: list[Record], vrd_photos: list[BoxGraph], device: torch.device, path: Path
) -> list[Scene]:
    """Save the stuff head at `path`. Returns the VRD photos as that segmenter sees them."""
    networks = FrozenNetworks(device, amp=True)
    namer = RegionNamer(device)
    labelled = []
    for record in tqdm(coco_records, "COCO's photos"):
        labelled += labelled_examples(record, networks.patch_encoder)
    vrd_features = []
    unlabelled: list[UnlabelledPhoto] = []
    for graph in tqdm(vrd_photos, "VRD's photos"):
        photo = read_photo(graph.photo)
        things, patches, _ = networks(photo)
        features = PhotoFeatures(things, patches.cpu(), sam_embedding=[])
        vrd_features.append(features)
        if len(unlabelled) < NAMED_PHOTOS:
            unlabelled.append(_with_named_regions(photo, features, namer))

    torch.manual_seed(SEED)
    head = train_stuff_head(labelled, unlabelled)
    path.write_bytes(save(head.state_dict()))

    segmenter = DefaultSegmenter(networks, head)
    scenes = []
    for graph, features in zip(vrd_photos, vrd_features, strict=True):
        photo = read_photo(graph.photo)
        sample = {"photo": photo, "height": photo.shape[0], "width": photo.shape[1]}
        scenes.append(segmented_scene(graph, segmenter.segment_features(sample, features)))
    return scenes


def _with_named_regions(
    photo: np.ndarray, features: PhotoFeatures, namer: RegionNamer
) -> UnlabelledPhoto:
    free_share = patch_coverage(features.things.segments == 0, features.patches.shape)
    regions = find_regions(features.patches, free_share)
    return UnlabelledPhoto(
        features=features.patches,
        free_share=torch.from_numpy(free_share),
        regions=torch.tensor(regions).float(),
        similarities=namer(photo, regions),
    )


def train_relations(sources: dict[str, Source], output: Path, options: list[str]) -> Path:
    """Train the relation model with configs/ready_made.yaml.

    Args:
        sources: the training data, by name. Each is written to `output`/sources.
        output: the run is written to `output`/training.
        options: KEY VALUE overrides of the config.

    Returns:
        The final checkpoint.
    """
    names = []
    for name, source in sources.items():
        path = output / "sources" / f"{name}.json"
        write_source(path, source)
        names.append(str(path))  # as a dataset's name, its path cannot clash with another's
        unregister(str(path))
        register_psg(str(path), path, path.parent, "train")
    settings = ["DATASETS.TRAIN", repr(names), "DATASETS.TEST", "()"]
    folder = output / "training"
    run.main(["--config-file", "ready_made.yaml", *settings, "OUTPUT_DIR", str(folder), *options])
    return folder / "model_final.pth"
