import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from psg_blip.sgt.data.canvas import Margins
from psg_blip.sgt.data.crop_mapper import CropMapper
from psg_blip.sgt.evaluation.image import ImageEvaluator
from psg_blip.sgt.modeling.painter import TILE, paint_tiles
from psg_blip.sgt.modeling.spade import spade
from tests.helpers import forked, psg_blip, scores_in, status, stored
from tests.sgt.helpers import stage


def test_painting_against_resizing_each_tile():
    tiles = torch.randn(1, 3, TILE, TILE, 2)
    boxes = [(2, 1, 22, 13), (10, 5, 15, 20), (0, 0, 0, 0)]
    expected = torch.zeros(1, 2, 20, 30)
    for tile, (x0, y0, x1, y1) in zip(tiles[0], boxes[:2], strict=False):
        expected[..., y0:y1, x0:x1] += F.interpolate(
            tile.permute(2, 0, 1)[None], (y1 - y0, x1 - x0), mode="bilinear"
        )
    painted = paint_tiles(tiles, torch.tensor([boxes]) / torch.tensor([30, 20] * 2), 20, 30)
    torch.testing.assert_close(painted, expected, atol=1e-4, rtol=0)


def test_spade_against_its_equation():
    x, scale, shift = torch.randn(3, 2, 5, 4, 3)
    normalised = (x - x.mean(1, keepdim=True)) / (
        x.var(1, correction=0, keepdim=True) + 1e-5
    ).sqrt()
    torch.testing.assert_close(spade(x, scale, shift), normalised * (1 + scale) + shift)


def test_each_loss_reaches_only_its_own_player(split):
    cfg, model = stage("image", split, "INPUT.MIN_SIZE_TEST", 48)
    losses = model.train()(
        [CropMapper(cfg)(record, np.random.default_rng(0)) for record in split.records[:2]]
    )
    names, parameters = zip(*model.named_parameters(), strict=True)
    for name, loss in losses.items():
        gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
        reached = {
            key for key, gradient in zip(names, gradients, strict=True) if gradient is not None
        }
        assert reached == {
            key for key in names if key.startswith("discriminator.") == ("discriminator" in name)
        }


def test_the_discriminator_learns_to_tell_and_the_generator_to_fool_it(split):
    cfg, model = stage("image", split, "INPUT.MIN_SIZE_TEST", 32)
    batch = [CropMapper(cfg, split)(record) for record in split.records[:4]]

    def train(player, loss):
        optimiser = torch.optim.Adam(player.parameters(), 0.003)
        for _ in range(40):
            optimiser.zero_grad()
            model.train()(batch)[loss].backward()
            optimiser.step()
        return model(batch)["loss_discriminator"].item()  # 2 if it cannot tell

    assert (
        train(model.discriminator, "loss_discriminator")
        < 1.5
        < train(model.generator, "loss_generator")
    )


def test_l1_worked_out_on_paper(split):
    truth = np.array([[10, 20, 30, 70]], np.uint8)[..., None].repeat(3, 2)
    picture = truth + np.array([3, 0, 0, 7], np.uint8)[:, None]
    evaluator = ImageEvaluator(None, split, None)
    evaluator.process(
        [{"whole_photo": truth, "photo": truth[:, 1:3], "margins": Margins(1, 0, 1, 0)}],
        [{"picture": picture}],
    )
    assert evaluator.evaluate() == {
        "unseen": {"L1": 5, "gain": 80},
        "unseen_border_repeated": {"L1": 25},
    }


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("expansion", marks=pytest.mark.soak),
        pytest.param("layout", marks=pytest.mark.soak),
        "image",
    ],
)
def test_two_processes_resume_exactly_and_step_as_one_does(scenes, tmp_path, name):
    def train(folder, processes):
        options = "SOLVER.MAX_ITER 3 SOLVER.CHECKPOINT_PERIOD 1"
        options += " SOLVER.IMS_PER_BATCH 4 SOLVER.IMS_PER_FORWARD 1"
        options += " MODEL.DEVICE cpu DATASETS.VAL_PHOTOS 1 SOLVER.AMP.ENABLED False"
        options += " MODEL.SGT.MOST_NODES 6" * (name != "image")
        options += " INPUT.MIN_SIZE_TEST 48" * (name != "expansion")
        command = (
            "train",
            "--config-file",
            f"outpainting_demo/{name}.yaml",
            "--resume",
            "--num-gpus",
            processes,
        )
        command += *options.split(), "DATASETS.DEMO_ROOT", scenes, "OUTPUT_DIR", tmp_path / folder
        assert status(forked(psg_blip, *command)) == 0
        return stored(tmp_path / folder / "model_final.pth")

    whole = train("whole", 2)
    (tmp_path / "broken").mkdir()
    shutil.copy(tmp_path / "whole/model_0000000.pth", tmp_path / "broken")
    resumed = train("broken", 2)
    torch.testing.assert_close(resumed["model"], whole["model"], atol=0, rtol=0)
    scores = [scores_in(tmp_path / run / "metrics_demo_test.json") for run in ("whole", "broken")]
    assert scores[0] == scores[1]

    train("one", 1)
    states = (
        stored(tmp_path / run / "model_0000000.pth")["trainer"]["optimizer"]["state"]
        for run in ("one", "whole")
    )
    one, two = (
        torch.cat([moments["exp_avg"].flatten() for moments in state.values()]) for state in states
    )
    assert (one - two).norm() < 1e-4 * one.norm() and whole["trainer"]["skipped"] == 0
