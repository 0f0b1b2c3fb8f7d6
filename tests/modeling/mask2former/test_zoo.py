"""The six official files, in their layouts but with made-up numbers."""

import json
import pickle
import re

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from psg_blip import PsgError
from psg_blip.checkpoint import Weights
from psg_blip.data.coco import COCO
from psg_blip.data.records import load_split
from psg_blip.modeling.mask2former.zoo import OFFICIAL_URLS
from psg_blip.segmenters import build_segmenter
from tests.helpers import config

# From the official configs: the width, the blocks of the third stage, the window and the queries.
SWINS = {
    "swin_tiny": (96, 6, 7, 100),
    "swin_small": (96, 18, 7, 100),
    "swin_base": (128, 18, 12, 100),
    "swin_large": (192, 18, 12, 200),
}


def layout(shared, name):
    return json.loads((shared / f"reference/mask2former_{name.lower()}.keys.json").read_text())


def filled_file(filled, name, path):
    path.write_bytes(pickle.dumps({"model": filled(f"mask2former_{name.lower()}")}))
    return path


def resnet_shapes(shared, res4_blocks):
    shapes = {key: spec["shape"] for key, spec in layout(shared, "R50").items()}
    for key in [key for key in shapes if key.startswith("backbone.res4.5.")]:
        for block in range(6, res4_blocks):
            shapes[key.replace(".5.", f".{block}.")] = shapes[key]
    return shapes


def swin_shapes(shared, width, stage3_blocks, window, queries):
    """Swin-T's layout, at another size."""
    shapes = {}
    for key, spec in layout(shared, "swin_tiny").items():
        shape = list(spec["shape"])
        if key.endswith("bias_table"):
            shape = [(2 * window - 1) ** 2, shape[1] * width // 96]
        elif key.endswith("position_index"):
            shape = [window**2, window**2]
        elif re.match(r"backbone|.*input_proj\.\d\.0|.*adapter_1\.weight", key):
            shape = [side * width // 96 if side % 96 == 0 else side for side in shape]
        elif "query" in key:
            shape[0] = queries
        shapes[key] = shape
        if key.startswith("backbone.layers.2.blocks.5."):
            for block in range(6, stage3_blocks):
                shapes[key.replace("blocks.5.", f"blocks.{block}.")] = shape
    return shapes


def shapes_only(shared, name):
    if name in SWINS:
        shapes = swin_shapes(shared, *SWINS[name])
    else:
        shapes = resnet_shapes(shared, {"R50": 6, "R101": 23}[name])
    tensors = {key: torch.empty(shape, device="meta") for key, shape in shapes.items()}
    return Weights(name, {"model": tensors})


def test_the_table_gives_the_recorded_layout_of_swin_base(shared):
    recorded = {key: spec["shape"] for key, spec in layout(shared, "swin_base").items()}
    assert swin_shapes(shared, *SWINS["swin_base"]) == recorded


@pytest.mark.parametrize("name", ["swin_tiny", pytest.param("swin_base", marks=pytest.mark.soak)])
@torch.no_grad()
def test_a_swin_file_as_the_segmenter_gives_the_official_outputs(shared, filled, tmp_path, name):
    path = filled_file(filled, name, tmp_path / "any_name.pkl")
    model = build_segmenter(path, torch.device("cpu"), amp=False).model
    path.unlink()

    reference = np.load(shared / f"reference/mask2former_{name}.npz")
    images = [torch.from_numpy(np.load(shared / "reference/mask2former_r50.npz")["image"])]
    ours = {f"{level}_every8": x[0, ::8] for level, x in model.features(images).items()}
    predictions, _ = model.predict(images)
    ours["class_logits"] = predictions.class_logits[0, 0, 0]
    ours["mask_logits_every5"] = predictions.mask_logits(0)[::5]
    for key, tensor in ours.items():
        print(f"{key}: largest difference {np.abs(tensor.numpy() - reference[key]).max():.1e}")
        np.testing.assert_allclose(tensor, reference[key], atol=1e-3, rtol=0, strict=True)


@pytest.mark.filterwarnings("ignore:.*meta")
@pytest.mark.parametrize("name", OFFICIAL_URLS)
def test_each_file_fits_its_two_configs(shared, coco200, name):
    weights = shapes_only(shared, name)
    vocabulary = load_split(*coco200, "test").vocabulary
    alone = config(file=f"mask2former_{name}.yaml", vocabulary=vocabulary)
    # BLIP-2 takes nothing from this file.
    catq = config("MODEL.BLIP2.WEIGHTS", "", file=f"catq_plus_{name}.yaml", vocabulary=vocabulary)
    assert alone.MODEL.WEIGHTS == catq.MODEL.WEIGHTS == OFFICIAL_URLS[name]
    assert catq.MODEL.META_ARCHITECTURE == "CATQ" and catq.MODEL.BLIP2.ENABLED

    for cfg, load in ((alone, weights.restore), (catq, weights.initialise)):
        cfg.MODEL.DEVICE = "meta"
        with torch.device("meta"):
            model = build_model(cfg)
        load(model, cfg)  # it refuses a tensor that is missing, left over or of another shape


@pytest.mark.parametrize(
    ("name", "file", "remedy"),
    [
        ("R101", "mask2former_R50.yaml", "MODEL.RESNETS.DEPTH 101. "),
        ("R50", "mask2former_swin_tiny.yaml", "MODEL.BACKBONE.NAME build_resnet_backbone. "),
        ("swin_small", "mask2former_swin_tiny.yaml", "MODEL.SWIN.DEPTHS [2,2,18,2]. "),
        ("swin_large", "mask2former_swin_base.yaml", "[6,12,24,48] MODEL.DECODER.SLOTS 200. "),
    ],
)
def test_a_file_under_another_files_config_says_what_to_set(shared, name, file, remedy):
    cfg = config("MODEL.DEVICE", "meta", file=file, vocabulary=COCO)
    with torch.device("meta"):
        model = build_model(cfg)
    with pytest.raises(PsgError, match=f"{name} needs .*{re.escape(remedy)}"):
        shapes_only(shared, name).initialise(model, cfg)


def test_a_file_with_an_unknown_backbone_is_refused(tmp_path):
    torch.save({"model": {"sem_seg_head.predictor.x": torch.ones(1)}}, tmp_path / "a.pth")
    with pytest.raises(PsgError, match="a.pth is not a Mask2Former with a ResNet or a Swin"):
        build_segmenter(tmp_path / "a.pth", torch.device("cpu"))
