from dataclasses import replace

import numpy as np
import pytest
import torch

from psg_blip import Predictor, PsgError
from psg_blip.checkpoint import save_checkpoint
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.utils.precision import mixed_precision
from tests.helpers import labelled_model, samples

KEEP_ALL = "MODEL.INFERENCE.RELATION_THRESHOLD", 0, "MODEL.INFERENCE.OBJECT_THRESHOLD", 0
VARIANTS = {
    name: ("MODEL.META_ARCHITECTURE", name) for name in ("CATQ", "Mask2Former", "Mask2FormerCRF")
}
VARIANTS["grounded"] = "MODEL.CATQ.GROUNDED", True, "MODEL.GCN.ENABLED", True, "MODEL.GCN.HIDDEN", 8
MODELS = pytest.mark.parametrize("name", VARIANTS)


@pytest.fixture
def made(split):
    def make(*options):
        cfg, model = labelled_model(
            split, *KEEP_ALL, "MODEL.INFERENCE.OVERLAP_THRESHOLD", 0, *options
        )
        return model, samples(cfg, split.records[:3])

    return make


def lines(outputs):
    return [encode_graph(output["graph"], "", "") for output in outputs]


class Untouchable:
    def __getattribute__(self, name):
        raise AssertionError("inference read the truth")


def test_inference_never_reads_the_true_triplets(made):
    model, batch = made()
    model.guidance.targets = None
    bare = model.eval()(
        [{key: sample[key] for key in ("image", "height", "width")} for sample in batch]
    )
    assert len(bare[0]["graph"].unmerged.edges)
    assert lines(
        model([sample | {"graph": Untouchable(), "relations": Untouchable()} for sample in batch])
    ) == lines(bare)


@MODELS
def test_a_prediction_does_not_depend_on_its_batch(made, name):
    model, batch = made(*VARIANTS[name])
    batch[1]["image"] = batch[1]["image"][:, :25, :47]
    batch[2] |= {"height": 100, "width": 101}
    for sample, together in zip(batch, model.eval()(batch), strict=True):
        alone, (pixels, segments) = model([sample])[0], together["panoptic_seg"]
        assert torch.equal(alone["panoptic_seg"][0], pixels) and segments
        assert np.array_equal(alone["graph"].edges, together["graph"].edges)
        assert set(pixels.unique().tolist()) - {0} == {segment["id"] for segment in segments}
    assert pixels.shape == (100, 101)


@MODELS
@pytest.mark.parametrize(
    "case", ["no relation", "no segment", "one pixel", "more targets than slots", "two sizes"]
)
def test_odd_batches_reach_every_parameter(made, name, case):
    model, batch = made(*VARIANTS[name], "MODEL.DECODER.SLOTS", 3 if "slots" in case else 16)
    graph = batch[0]["graph"]
    if case == "two sizes":
        masks = replace(graph.masks, pixels=graph.masks.pixels[:30])
        batch[0] |= {"image": batch[0]["image"][:, :30], "graph": replace(graph, masks=masks)}
    elif case == "one pixel":
        end, pixels = graph.masks.ids[graph.edges[0, 0]], graph.masks.pixels
        pixels[pixels == end], pixels[0, 0] = 0, end
    elif case.startswith("no"):
        graph = graph.select_edges(slice(0)) if case == "no relation" else graph.select_nodes([])
        batch = [batch[0] | {"graph": graph}]
    loss = sum(model(batch).values())
    loss.backward()
    assert loss.isfinite() and all(
        p.grad.isfinite().all() for p in model.parameters() if p.requires_grad
    )


@MODELS
def test_bf16_stays_near_fp32(made, name, monkeypatch):
    monkeypatch.setattr("psg_blip.utils.precision.has_bf16", lambda device: True)
    model, batch = made(*VARIANTS[name], "MODEL.LOSS.SEESAW.ENABLED", True)
    counts = model.count(batch)
    exact = model(batch, counts)
    with mixed_precision(model.device, True):
        rough = model(batch, counts)
        assert len(model.eval()(batch)[0]["graph"].labels)
    sum(rough.values()).backward()
    assert rough["loss_dice"] != exact["loss_dice"]
    torch.testing.assert_close(rough, exact, rtol=0.05, atol=0)


@MODELS
def test_training_pads_a_batch_into_one_forward_pass(made, name):
    model, batch = made(*VARIANTS[name])
    graph = batch[0]["graph"]
    masks = replace(graph.masks, pixels=graph.masks.pixels[:30])
    batch[0] |= {"image": batch[0]["image"][:, :30], "graph": replace(graph, masks=masks)}
    shapes = []
    model.backbone.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    assert sum(model(batch).values()).isfinite()
    assert len(shapes) == 1 and shapes[0][:3] == (3, 3, 64)


@pytest.mark.parametrize(
    "setting",
    [("MODEL.GRADIENT_CHECKPOINTING", True), ("MODEL.PIXEL_DECODER.SAMPLING", "grid_sample")],
)
def test_settings_for_speed_and_memory_change_no_gradient(made, setting):
    gradients = []
    for options in ((), setting):
        torch.manual_seed(0)
        model, batch = made(*options)
        sum(model(batch).values()).backward()
        gradients.append([p.grad for p in model.pixel_decoder.parameters()])
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_a_predictors_batches_keep_each_photos_graph_and_error(split, tmp_path, monkeypatch):
    cfg, model = labelled_model(split, *KEEP_ALL, "MODEL.INFERENCE.OVERLAP_THRESHOLD", 0)
    save_checkpoint(tmp_path / "model.pth", model, cfg)
    predictor = Predictor(tmp_path / "model.pth", "cpu", threshold=0)
    photos = [record["file_name"] for record in split.records]
    alone = [predictor(photo) for photo in photos]

    monkeypatch.setattr("psg_blip.predictor.images_per_forward", lambda setting, device: 3)
    batch_sizes = []
    predictor.model.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    results = list(predictor.each([photos[0], tmp_path / "missing.jpg", *photos[1:]]))
    _, error = results.pop(1)
    assert isinstance(error, PsgError) and batch_sizes == [2, 3, 3]
    assert [photo for photo, _ in results] == photos
    for (_, graph), expected in zip(results, alone, strict=True):
        assert graph.scores == pytest.approx(expected.scores, abs=1e-4) and len(graph.scores)
