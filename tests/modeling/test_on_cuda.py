"""On a GPU, the models give the official code's numbers, and those that they give on the CPU."""

import pickle
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from psg_blip import Predictor
from psg_blip.checkpoint import Weights, save_checkpoint
from psg_blip.data.coco import COCO
from psg_blip.data.records import record_photo
from psg_blip.modeling.blip2.weights import build_blip2
from psg_blip.utils.precision import mixed_precision
from tests.helpers import SMALL_RESNET, config, labelled_model, samples, stir
from tests.modeling.test_models import KEEP_ALL, VARIANTS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
FORMS = pytest.mark.parametrize("form", ["grid_sample", "gather"])
EVERY_SEGMENT = *KEEP_ALL, "MODEL.INFERENCE.OVERLAP_THRESHOLD", 0


@pytest.fixture(autouse=True)
def true_fp32(monkeypatch):
    """By default cuDNN rounds a convolution's inputs to 10 bits."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def close(ours, theirs):
    difference = np.abs(ours.cpu().numpy() - theirs).max()
    print(f"largest difference: {difference:.1e}")
    assert ours.shape == theirs.shape and difference < 1e-3


def mask2former_matches(reference, file, weights, form):
    options = "MODEL.DEVICE", "cuda", "MODEL.PIXEL_DECODER.SAMPLING", form
    cfg = config(*options, file=file, vocabulary=COCO)
    model = build_model(cfg).eval()
    Weights(str(weights)).restore(model, cfg)
    with torch.no_grad():
        last, _ = model.predict([torch.from_numpy(reference["image"]).cuda()])
    close(last.class_logits[0, 0, 0], reference["class_logits"])
    close(last.mask_logits(0)[::5], reference["mask_logits_every5"])


@FORMS
def test_mask2former_parity(shared, official_file, form):
    reference = np.load(shared / "reference/mask2former_r50.npz")
    mask2former_matches(reference, "mask2former_R50.yaml", official_file, form)


def test_swin_parity(shared, filled, tmp_path):
    file = tmp_path / "swin.pkl"
    file.write_bytes(pickle.dumps({"model": filled("mask2former_swin_tiny")}))
    reference = dict(np.load(shared / "reference/mask2former_swin_tiny.npz"))
    reference["image"] = np.load(shared / "reference/mask2former_r50.npz")["image"]
    mask2former_matches(reference, "mask2former_swin_tiny.yaml", file, "auto")


@torch.no_grad()
def test_blip2_parity(shared, filled, tmp_path):
    for name in ("blip2_pretrained_vitL", "clip_vit_L"):
        state = {key: torch.from_numpy(array) for key, array in filled(name).items()}
        torch.save(state, tmp_path / f"{name}.pth")
    cfg = config(
        "MODEL.BLIP2.WEIGHTS", tmp_path / "blip2_pretrained_vitL.pth", file="catq_plus_R50.yaml"
    )
    model = build_blip2(cfg.MODEL.BLIP2, True).cuda()
    reference = np.load(shared / "reference/blip2_vitL.npz")
    text = torch.from_numpy(reference["input_ids"]).cuda()
    pixels = torch.from_numpy(reference["pixels_28"].repeat(8, 2).repeat(8, 3)).cuda()
    patches = model.patch_features(pixels)
    close(patches[:, ::16], reference["patch_features_every16"])
    close(model.query(patches), reference["image_tokens"])
    close(model.query(patches, text), reference["multimodal_tokens"])
    close(model.read(text), reference["text_cls"])


@FORMS
@pytest.mark.parametrize("name", VARIANTS)
def test_losses_and_gradients_equal_the_cpus(split, name, form):
    options = *SMALL_RESNET, *VARIANTS[name], "MODEL.PIXEL_DECODER.SAMPLING", form
    cfg, on_cpu = labelled_model(split, *options)
    on_gpu = deepcopy(on_cpu).cuda()
    batch = samples(cfg, split.records[:3])
    masks = replace(batch[0]["graph"].masks, pixels=batch[0]["graph"].masks.pixels[:30])
    batch[0] |= {
        "image": batch[0]["image"][:, :30],
        "graph": replace(batch[0]["graph"], masks=masks),
    }

    results = []
    for model in (on_cpu, on_gpu):
        losses = model(batch)
        sum(losses.values()).backward()
        gradient = torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])
        results.append((losses, gradient.cpu()))
    (cpu_losses, cpu_gradient), (gpu_losses, gpu_gradient) = results
    torch.testing.assert_close(gpu_losses, cpu_losses, rtol=1e-3, atol=1e-4, check_device=False)
    assert (gpu_gradient - cpu_gradient).norm() < 0.01 * cpu_gradient.norm()

    on_gpu.prepare_training()
    with mixed_precision(on_gpu.device, True):
        rough = on_gpu(batch)
    sum(rough.values()).backward()
    torch.testing.assert_close(rough, gpu_losses, rtol=0.1, atol=0)


@pytest.mark.parametrize("name", VARIANTS)
def test_graphs_equal_the_cpus_alone_and_in_a_batch(split, name, tmp_path):
    cfg, model = labelled_model(split, *VARIANTS[name], *EVERY_SEGMENT)
    save_checkpoint(tmp_path / "model.pth", stir(model), cfg)
    photos = [record_photo(record) for record in split.records[:5]]
    photos[1] = photos[1][:70].repeat(3, 1)
    on_cpu = Predictor(tmp_path / "model.pth", "cpu", threshold=0)
    on_gpu = Predictor(tmp_path / "model.pth", "cuda", threshold=0)
    for photo, in_batch in on_gpu.each(photos):
        expected = on_cpu(photo)
        for graph in (on_gpu(photo), in_batch):
            assert len(graph.labels) and np.array_equal(graph.labels, expected.labels)
            assert graph.edge_scores == pytest.approx(expected.edge_scores, abs=1e-3)
            assert graph.masks.areas() == pytest.approx(expected.masks.areas(), abs=5)
