"""Each fast formula against its plain form, gradients too."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d, FrozenBatchNorm2d

from benchmarks.operations import OperationCounter
from psg_blip.layers import convolution, stacked, winograd
from psg_blip.layers.attention import attention, short_softmax
from psg_blip.layers.deformable_sampling import GatherSampler, GridSampler
from psg_blip.layers.inference import optimise_for_inference
from psg_blip.layers.linear import linear
from psg_blip.layers.point_sampling import sample_points
from psg_blip.layers.replace import speed_up
from tests.helpers import SMALL_RESNET, samples, small_model, stir


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def same(fast, plain, inputs):
    probe = torch.randn_like(plain)
    results = [
        (output, *torch.autograd.grad(output, inputs, probe, retain_graph=True))
        for output in (fast, plain)
    ]
    for ours, theirs in zip(*results, strict=True):
        torch.testing.assert_close(
            ours, theirs, rtol=0, atol=1e-5 + 2e-5 * theirs.abs().max().item()
        )


@pytest.mark.parametrize("shapes", [[(2, 3), (5, 4)], [(1, 1), (1, 25)]])
@pytest.mark.parametrize("form", [GatherSampler, GridSampler])
def test_deformable_sampling(shapes, form, monkeypatch, either_route):
    monkeypatch.setattr("psg_blip.layers.deformable_sampling.QUERIES_AT_ONCE", 3)
    values, offsets, weights = inputs = leaves((2, 26, 3, 4), (2, 7, 2, 3, 2, 5), (2, 7, 3, 2, 5))
    centres, plain = torch.rand(7, 2), 0
    for index, (level, (h, w)) in enumerate(
        zip(values.split([h * w for h, w in shapes], 1), shapes, strict=True)
    ):
        places = centres[:, None, None] + 2 * offsets[..., index, :].movedim(2, -1) / torch.tensor(
            [w, h]
        )
        grid = 2 * places.transpose(1, 2).flatten(0, 1) - 1
        sampled = F.grid_sample(
            level.permute(0, 2, 3, 1).reshape(6, 4, h, w), grid, align_corners=False
        )
        plain = plain + torch.einsum(
            "bhcmp,bmhp->bmhc", sampled.unflatten(0, (2, 3)), weights[:, :, :, index]
        )
    sampler = form(shapes, 2, 3, 5, values.device)
    same(
        sampler.sample(
            sampler.arrange(values.flatten(2)), centres, 2 * offsets.flatten(3), weights.flatten(2)
        ),
        plain.flatten(2),
        inputs,
    )


@pytest.mark.parametrize("size", [(1, 1), (8, 12), (13, 7), (30, 41)])
def test_winograd(size, monkeypatch):
    monkeypatch.setattr(winograd, "TILES_AT_ONCE", 5)
    inputs = leaves((2, 3, *size), (5, 3, 3, 3))
    same(winograd.conv2d(*inputs), F.conv2d(*inputs, padding=1), inputs)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("pays", [False, True])
def test_folded_batch_norm(stride, pays, monkeypatch):
    monkeypatch.setattr(winograd, "pays", lambda layer, x: pays and stride == 1)
    plain = Conv2d(3, 4, 3, stride, 1, bias=False, norm=FrozenBatchNorm2d(4), activation=F.relu_)
    for buffer in plain.buffers():
        buffer.uniform_(0.5, 2)
    fast, (x,) = speed_up(deepcopy(plain)), leaves((2, 3, 9, 10))
    fast.weight = plain.weight
    assert type(fast) is convolution.Conv2d
    same(fast(x), plain(x), (x, plain.weight))


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("many", [0, 10**9])
def test_linear(relu, many, monkeypatch):
    monkeypatch.setattr("psg_blip.layers.linear.HAS_AVX512", True)
    monkeypatch.setattr("psg_blip.layers.linear.MANY_PRODUCTS", many)
    inputs = leaves((2, 7, 5), (3, 5), (3,))
    same(linear(*inputs, relu), F.linear(*inputs).relu() if relu else F.linear(*inputs), inputs)


def test_cross_attention_on_shared_tokens():
    layer = stir(stacked.CrossAttention(3, 8, 2))
    queries, keys, values, shifts = inputs = leaves((3, 2, 5, 8), (2, 7, 8), (2, 7, 8), (3, 8))
    attn_mask = (torch.rand(3, 2, 5, 7) < 0.5) | (torch.arange(7) == 0)
    shifted = [x + shifts[:, None, None] for x in (keys, values)]
    plain = stacked.Attention.forward(layer, queries, *shifted, attn_mask)
    same(layer(*inputs, attn_mask), plain, (*inputs, *layer.parameters()))


def test_stacked_linear_layers():
    layer = stir(stacked.Linear(3, 8, 6))
    [x] = leaves((3, 2, 7, 8))
    plain = torch.einsum("tbni,toi->tbno", x, layer.weight) + layer.bias[:, None, None]
    same(layer(x), plain, (x, *layer.parameters()))


@pytest.mark.parametrize("channels", [3, 64])
def test_point_sampling(channels):
    (maps,), points = leaves((2, channels, 5, 6)), torch.rand(2, 1, 9, 2) * 2 - 1
    same(
        sample_points(maps, points),
        F.grid_sample(maps, points, align_corners=False)[:, :, 0],
        [maps],
    )


def test_working_in_parts_changes_no_loss_or_gradient(split, monkeypatch):
    cfg, model = small_model(vocabulary=split.vocabulary)
    batch = samples(cfg, split.records[:2])
    whole = sum(stir(model)(batch).values())
    for name in (
        "layers.deformable_sampling.QUERIES_AT_ONCE",
        "modeling.mask2former.pixel_decoder.TOKENS_AT_ONCE",
        "modeling.mask2former.criterion.LOGITS_AT_ONCE",
        "modeling.mask2former.matcher.LOGITS_AT_ONCE",
    ):
        monkeypatch.setattr(f"psg_blip.{name}", 17)
    same(sum(model(batch).values()), whole, list(model.pixel_decoder.parameters()))
    with torch.no_grad():
        torch.testing.assert_close(sum(model(batch).values()), whole)


def resnet_model(split):
    cfg, model = small_model(*SMALL_RESNET, vocabulary=split.vocabulary)
    for name, buffer in model.backbone.named_buffers():
        buffer.uniform_(*((0.5, 1) if name.endswith(("weight", "var")) else (-0.1, 0.1)))
    return stir(model), samples(cfg, split.records[:2])


def test_weights_cast_together_give_autocasts_losses_and_gradients(split, gpu_route, monkeypatch):
    model, batch = resnet_model(split)

    def step():
        with torch.autocast("cpu", torch.bfloat16), OperationCounter() as counter:
            loss = sum(model(batch).values())
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        return counter.counts["_to_copy"], loss, torch.autograd.grad(loss, trained)

    few_casts, *together = step()
    monkeypatch.setattr(model, "_castable_parts", [])
    many_casts, *one_by_one = step()
    assert few_casts < 0.8 * many_casts
    assert together[0] == one_by_one[0]
    for ours, theirs in zip(together[1], one_by_one[1], strict=True):
        # The gradients of a weight that is used twice are now added in bf16.
        assert (ours - theirs).norm() <= 0.005 * theirs.norm()


@pytest.mark.parametrize("amp", [False, True])
@torch.no_grad()
def test_optimising_for_inference_changes_no_output(split, amp, monkeypatch):
    monkeypatch.setattr("psg_blip.layers.inference.has_bf16", lambda device: True)
    model, batch = resnet_model(split)
    with torch.autocast("cpu", torch.bfloat16, enabled=amp, cache_enabled=False):
        before, _ = model.eval().predict(model.images(batch))
        optimise_for_inference(model, amp)
        after, _ = model.predict(model.images(batch))
    assert model.backbone.stem.conv1.norm is None
    assert (model.decoder.class_head.weight.dtype == torch.bfloat16) == amp
    torch.testing.assert_close(after.tensors()[:3], before.tensors()[:3])
    # BLIP-2 then keeps its norms and its residuals in bf16 too.
    assert (model.blip2.query_tokens.dtype == torch.bfloat16) == amp
    difference = (after.predicate_logits - before.predicate_logits).norm()
    assert difference <= (0.02 if amp else 1e-5) * before.predicate_logits.norm()


def test_a_frozen_norm_that_is_loaded_again_is_folded_again():
    fast = speed_up(Conv2d(3, 4, 1, bias=False, norm=FrozenBatchNorm2d(4)))
    x = torch.randn(1, 3, 2, 2)
    before = fast(x)
    fast.load_state_dict({"norm.bias": torch.ones(4)}, strict=False)
    torch.testing.assert_close(fast(x), before + 1)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("at_once", [10**6, 12000, 10])
def test_attention_in_bf16(masked, at_once, monkeypatch):
    monkeypatch.setattr("psg_blip.layers.attention.MIN_SCORES", 0)
    monkeypatch.setattr("psg_blip.layers.attention.SCORES_AT_ONCE", at_once)
    inputs = [torch.randn(2, 4, count, 16).bfloat16().requires_grad_() for count in (150, 40, 40)]
    attn_mask, probe = (
        torch.rand(2, 1, 150, 40) > 0.7 if masked else None,
        torch.randn(2, 4, 150, 16),
    )
    fast, plain = (
        attention(*inputs, attn_mask),
        F.scaled_dot_product_attention(*(x.float() for x in inputs), attn_mask),
    )
    for y, z in zip(
        *((y, *torch.autograd.grad((y * probe).sum(), inputs)) for y in (fast, plain)), strict=True
    ):
        assert (y - z).norm() < 0.02 * z.norm()


def test_short_softmax():
    [x] = leaves((7, 3, 12))
    same(short_softmax(50 * x), (50 * x).softmax(-1), [x])


SMALL_SWIN = "MODEL.BACKBONE.NAME", "SwinBackbone", "MODEL.SWIN.EMBED_DIM", 12


@pytest.mark.parametrize("backbone", [SMALL_RESNET, SMALL_SWIN])
def test_gradient_checkpointing_works_with_weights_that_are_cast_together(
    split, gpu_route, backbone
):
    gradients = []
    for checkpointing in (False, True):
        torch.manual_seed(0)
        options = *backbone, "MODEL.GRADIENT_CHECKPOINTING", checkpointing
        cfg, model = small_model(*options, vocabulary=split.vocabulary)
        with torch.autocast("cpu", torch.bfloat16):
            loss = sum(model(samples(cfg, split.records[:1])).values())
        loss.backward()
        gradients.append([p.grad for p in model.parameters() if p.requires_grad])
    torch.testing.assert_close(*gradients, rtol=0, atol=0)
