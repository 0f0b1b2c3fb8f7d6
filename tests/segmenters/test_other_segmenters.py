"""Mask2Former checkpoints and transformers' models as the segmenter. Their weights are random."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from psg_blip import Predictor, PsgError
from psg_blip.data.coco import COCO
from psg_blip.segmenters import build_segmenter

CPU = torch.device("cpu")
PHOTO = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)


class Outputs(SimpleNamespace):
    def __contains__(self, key):
        return hasattr(self, key)


def small_mask2former(names):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    sizes = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim"], 32)
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone,
        encoder_layers=1,
        decoder_layers=2,
        num_attention_heads=2,
        num_queries=5,
        id2label=names,
        **sizes,
    )
    model = transformers.Mask2FormerForUniversalSegmentation(config)
    return model, transformers.Mask2FormerImageProcessor(size={"height": 96, "width": 96})


def small_eomt(names):
    config = transformers.EomtConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_blocks=1,
        image_size=96,
        num_queries=5,
        id2label=names,
    )
    size = {"shortest_edge": 96, "longest_edge": 96}
    processor = transformers.EomtImageProcessor(size=size, do_pad=True)
    return transformers.EomtForUniversalSegmentation(config), processor


@pytest.mark.parametrize("make", [small_mask2former, small_eomt])
def test_a_transformers_model_runs_and_two_people_stay_two(make, tmp_path):
    for part in make({0: "sky-other-merged", 1: "person"}):
        part.save_pretrained(tmp_path)
    predictor = Predictor(segmenter=tmp_path, device="cpu", threshold=0, amp=False)
    assert predictor(PHOTO).masks.size == (90, 120)

    # Plant an output: the sky's two queries are one segment, and the people's are two.
    content_height = predictor.segmenter.prepare(PHOTO)["content_size"][0]
    assert content_height == (72 if make is small_eomt else 96)
    horizon = content_height // 12
    masks = torch.full((1, 4, 24, 24), -9.0)
    masks[0, 0, :horizon, :12] = masks[0, 1, :horizon, 12:] = 9
    masks[0, 2, horizon:, :12] = masks[0, 3, horizon:, 12:] = 9
    classes = 9 * torch.eye(3)[None, [0, 0, 1, 1]]
    planted = Outputs(class_queries_logits=classes, masks_queries_logits=masks)
    predictor.segmenter.model.forward = lambda pixel_values: planted
    graph = predictor(PHOTO)

    boxes = sorted(zip(graph.class_names(), graph.masks.boxes().tolist(), strict=True))
    assert [name for name, _ in boxes] == ["person", "person", "sky"]
    expected = [[0, 30, 60, 90], [60, 30, 120, 90], [0, 0, 120, 30]]
    assert np.abs(np.subtract([box for _, box in boxes], expected)).max() <= 1
    assert len(graph.edges) == 6


def test_the_official_mask2former_file_is_a_segmenter(official_file):
    segmenter = build_segmenter(official_file, CPU)
    segmenter.mapper.short_side = 64
    graph = segmenter(PHOTO)
    assert graph.vocabulary.classes == COCO.classes and graph.masks.size == (90, 120)


def test_a_checkpoints_segments_are_those_that_it_finds_alone(trained, scenes):
    weights, photo = trained / "model_final.pth", scenes / "coco/images/test0.png"
    alone = Predictor(weights, "cpu")(photo)
    related = Predictor(segmenter=weights, device="cpu")(photo)
    assert related.masks == alone.masks and related.class_names() == alone.class_names() != []
    with pytest.raises(PsgError, match="only a CRF takes a segmenter's masks"):
        Predictor(weights, "cpu", segmenter="default")


def test_a_folder_that_is_no_segmenter_is_named(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(PsgError, match=f"cannot load the model in {tmp_path}"):
        build_segmenter(tmp_path, CPU)
