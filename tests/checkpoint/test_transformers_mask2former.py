"""transformers' Mask2Former checkpoints in our model, against transformers' own outputs."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from psg_blip import PsgError
from psg_blip.checkpoint import Weights
from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.data.coco import COCO
from psg_blip.segmenters import build_segmenter
from tests.helpers import small_model, stir

CPU = torch.device("cpu")
NAMES = {0: "sky-other-merged", 1: "person", 2: "grass", 3: "dog"}
MEAN = [0.5, 0.4, 0.3]
STD = [0.2, 0.3, 0.4]


@pytest.fixture(scope="module")
def theirs():
    torch.manual_seed(0)
    swin = transformers.SwinConfig(
        embed_dim=8,
        depths=[2, 1, 2, 1],
        num_heads=[1, 2, 2, 4],
        window_size=3,
        out_indices=[1, 2, 3, 4],
    )
    config = transformers.Mask2FormerConfig(
        backbone_config=swin,
        feature_size=64,
        mask_feature_size=64,
        hidden_dim=64,
        encoder_layers=2,
        encoder_feedforward_dim=24,
        decoder_layers=5,
        dim_feedforward=40,
        num_attention_heads=4,
        num_queries=7,
        id2label=NAMES,
    )
    return stir(transformers.Mask2FormerForUniversalSegmentation(config)).eval()


@pytest.fixture
def folder(theirs, tmp_path):
    theirs.save_pretrained(tmp_path / "model")
    size = {"shortest_edge": 96, "longest_edge": 160}
    processor = transformers.Mask2FormerImageProcessor(size=size, image_mean=MEAN, image_std=STD)
    processor.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@torch.no_grad()
def assert_same_outputs(ours, theirs):
    image = torch.randint(256, (3, 96, 160))
    pixels = (image / 255 - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    expected = theirs(pixel_values=pixels[None])
    predictions, _ = ours.predict([image])
    # The things come first in our model, and "no object" stays last.
    assert ours.vocabulary.things == ("person", "dog")
    class_logits = expected.class_queries_logits[0][:, [1, 3, 0, 2, 4]]
    mask_logits = expected.masks_queries_logits[0]
    torch.testing.assert_close(predictions.class_logits[0, 0, 0], class_logits, atol=1e-3, rtol=0)
    torch.testing.assert_close(predictions.mask_logits(0), mask_logits, atol=1e-3, rtol=0)


def test_a_folder_gives_transformers_outputs(theirs, folder):
    segmenter = build_segmenter(folder, CPU, amp=False)
    assert_same_outputs(segmenter.model, theirs)
    photo = torch.zeros(30, 40, 3, dtype=torch.uint8).numpy()
    assert segmenter.prepare(photo)["image"].shape == (3, 96, 128)
    assert segmenter(photo).masks.size == (30, 40)


def test_a_hub_name_and_a_file_as_published(theirs, folder, tmp_path, monkeypatch):
    """The published files are from transformers 4, whose Swin backbone had no last norm."""
    old = {}
    for key, tensor in load_file(folder / "model.safetensors").items():
        key = key.replace("encoder.swin.", "encoder.")
        if "pixel_level_module.encoder.layernorm." not in key:
            old[key] = tensor
    block = "model.pixel_level_module.encoder.encoder.layers.0.blocks.0.attention.self"
    assert f"{block}.query.weight" in old
    old[f"{block}.relative_position_index"] = torch.zeros(9, 9, dtype=torch.int64)
    save_file(old, folder / "model.safetensors", {"format": "pt"})

    repository = tmp_path / "cache/models--lab--segmenter"
    shutil.copytree(folder, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert_same_outputs(LoadedCheckpoint("lab/segmenter", "cpu").build(), theirs)


def test_a_coco_model_runs_at_the_official_size(theirs, folder):
    config = theirs.config.to_dict() | {"id2label": dict(enumerate(COCO.classes))}
    type(theirs)(transformers.Mask2FormerConfig.from_dict(config)).save_pretrained(folder)
    weights = Weights(str(folder))
    assert weights.vocabulary == COCO and weights.config.INPUT.MIN_SIZE_TEST == 800


def test_catq_starts_from_it(theirs, folder):
    options = f"""MODEL.BACKBONE.NAME SwinBackbone MODEL.SWIN.EMBED_DIM 8 MODEL.SWIN.WINDOW_SIZE 3
        MODEL.SWIN.DEPTHS [2,1,2,1] MODEL.SWIN.NUM_HEADS [1,2,2,4] MODEL.DIM 64
        MODEL.PIXEL_DECODER.LAYERS 2 MODEL.PIXEL_DECODER.FFN_DIM 24 MODEL.PIXEL_DECODER.HEADS 4
        MODEL.PIXEL_DECODER.POINTS 4 MODEL.PIXEL_DECODER.NORM_GROUPS 32 MODEL.DECODER.HEADS 4
        MODEL.DECODER.LAYERS 4 MODEL.DECODER.FFN_DIM 40 MODEL.DECODER.SLOTS 7
        MODEL.CATQ.SHIFT_OBJECT_SLOTS False MODEL.WEIGHTS {folder}
        MODEL.PIXEL_MEAN [127.5,102.0,76.5] MODEL.PIXEL_STD [51.0,76.5,102.0]"""
    cfg, model = small_model(*options.split())
    Weights(cfg.MODEL.WEIGHTS).initialise(model, cfg)
    queries = theirs.model.transformer_module.queries_features.weight
    torch.testing.assert_close(model.decoder.queries, queries.expand(3, -1, -1))
    norm = theirs.model.pixel_level_module.encoder.hidden_states_norms["stage4"]
    torch.testing.assert_close(model.backbone.norms[3].weight, norm.weight)

    # The number of heads leaves no trace in the shapes.
    cfg.MODEL.DECODER.HEADS = 2
    with pytest.raises(PsgError, match=r"model needs MODEL.DECODER.HEADS 4\. "):
        Weights(cfg.MODEL.WEIGHTS).initialise(model, cfg)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pre_norm": True}, "pre_norm is True"),
        ({"mask_feature_size": 32}, "mask_feature_size is 32, not 64"),
        ({"backbone_config": {"model_type": "resnet"}}, "model_type is 'resnet', not 'swin'"),
    ],
)
def test_a_variant_that_our_model_lacks_is_refused(folder, change, message):
    edit_config(folder, **change)
    with pytest.raises(PsgError, match=f"does not fit our Mask2Former: its {message}"):
        Weights(str(folder))
