import numpy as np
import pytest
import torch

from psg_blip.modeling.backbone import build_psg_backbone
from tests.helpers import config, labelled_model

SWIN = [
    *("MODEL.BACKBONE.NAME", "SwinBackbone", "MODEL.BACKBONE.FREEZE_AT", 0),
    *("MODEL.SWIN.EMBED_DIM", 8, "MODEL.SWIN.DEPTHS", [2, 1, 2, 1]),
    *("MODEL.SWIN.NUM_HEADS", [1, 2, 2, 4]),
]


@pytest.mark.parametrize("levels", [(), ("res3", "res4", "res5"), ("res5",)])
def test_every_trained_parameter_gets_a_gradient(levels):
    backbone = build_psg_backbone(config(*SWIN), levels).train()
    features = backbone(torch.randn(1, 3, 32, 64))
    sum(features[name].sum() for name in levels or features).backward()
    trained = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
    assert len(trained) > 100 and all(parameter.grad is not None for parameter in trained)


@torch.no_grad()
def test_drop_path_drops_both_branches_apart_and_only_in_training():
    block = build_psg_backbone(config(*SWIN)).stages[3].blocks[0]
    tokens = torch.randn(1, 1, 64).expand(2000, -1, -1)
    outputs, _ = block.train()(tokens, (1, 1), always_partition=True)
    unchanged = (outputs == tokens).all(2).float().mean()
    assert unchanged == pytest.approx(0.3 * 0.3, abs=0.02)
    outputs, _ = block.eval()(tokens[:50], (1, 1), always_partition=True)
    torch.testing.assert_close(outputs, outputs[:1].expand_as(outputs))


@pytest.mark.parametrize("name", ["CATQ", "Mask2FormerCRF", "CRF", "MLGCN", "SGTLayout"])
@torch.no_grad()
def test_drop_path_follows_the_samples_seed_so_that_resuming_is_exact(split, name):
    cfg, model = labelled_model(split, *SWIN, "MODEL.META_ARCHITECTURE", name)
    sample = model.task(cfg).training_mapper(cfg)(split.records[0], np.random.default_rng(0))
    levels = []
    model.backbone.register_forward_hook(lambda _, __, features: levels.append(features["res5"]))
    for seed in (1, 1, 2):
        model([sample | {"seed": seed}])
    assert torch.equal(levels[0], levels[1]) and not torch.equal(levels[0], levels[2])


@pytest.mark.parametrize("freeze_at", [2, 4, 5])
def test_freezing_reaches_just_the_levels_up_to_the_one_named(freeze_at):
    backbone = build_psg_backbone(config(*SWIN, "MODEL.BACKBONE.FREEZE_AT", freeze_at))
    features = backbone(torch.zeros(1, 3, 32, 64))
    assert [level.requires_grad for level in features.values()] == [
        stage > freeze_at for stage in (2, 3, 4, 5)
    ]
    assert features["res2"].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("size", [(7, 7), (7, 21), (14, 7), (28, 35)])
def test_the_repeated_shift_masks_are_transformers_own(size):
    block = build_psg_backbone(config(*SWIN)).stages[0].blocks[1]
    expected = type(block).get_attn_mask(block, *size, torch.float32, "cpu")
    assert torch.equal(block.get_attn_mask(*size, torch.float32, "cpu"), expected)


def test_it_runs_and_trains_in_bf16():
    backbone = build_psg_backbone(config(*SWIN, "MODEL.GRADIENT_CHECKPOINTING", True)).eval()
    images = torch.randn(2, 3, 32, 64)
    with torch.autocast("cpu", torch.bfloat16):
        features = backbone(images)
    sum(level.sum() for level in features.values()).backward()
    torch.testing.assert_close(features["res5"].float(), backbone(images)["res5"], atol=0.1, rtol=0)
    assert all(parameter.grad.isfinite().all() for parameter in backbone.parameters())
