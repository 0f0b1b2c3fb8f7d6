"""The models, mappers, optimiser, schedule and evaluator under detectron2's own trainer."""

import copy

import pytest
import torch
from detectron2.data import build_detection_train_loader
from detectron2.engine import DefaultTrainer
from detectron2.utils.events import EventStorage

from psg_blip import PsgError, register_psg
from psg_blip.data.catalog import unregister
from psg_blip.data.mapper import TrainingMapper
from psg_blip.engine.default_trainer import PsgDefaultTrainer
from psg_blip.engine.solver import build_lr_scheduler, build_optimizer
from psg_blip.engine.trainer import Trainer
from tests.helpers import config

RECIPE = """SOLVER.IMS_PER_BATCH 2 SOLVER.WARMUP_ITERS 2 SOLVER.WARMUP_FACTOR 0.5
    SOLVER.BACKBONE_MULTIPLIER 0.1 SOLVER.BASE_LR 0.0001 SOLVER.WEIGHT_DECAY 0.5
    SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR DATASETS.TRAIN ['stock']"""


@pytest.fixture
def cfg(scenes, split, tmp_path):
    register_psg("stock", scenes / "psg/psg.json", scenes / "coco", "train")
    yield config(*RECIPE.split(), "OUTPUT_DIR", tmp_path, vocabulary=split.vocabulary)
    unregister("stock")


class UsersTrainer(DefaultTrainer):
    build_optimizer = staticmethod(build_optimizer)
    build_lr_scheduler = staticmethod(build_lr_scheduler)

    def build_train_loader(self, cfg):
        self.batches = []
        for batch in build_detection_train_loader(cfg, mapper=TrainingMapper(cfg)):
            self.batches.append(batch)
            yield batch


def test_it_ends_with_the_weights_of_our_trainer(cfg, split):
    cfg.merge_from_list(["SOLVER.MAX_ITER", 4, "DATASETS.TEST", ()])
    theirs = UsersTrainer(cfg)
    start = torch.nn.utils.parameters_to_vector(theirs.model.parameters())
    ours = Trainer(cfg, copy.deepcopy(theirs.model), split.records)
    theirs.train()
    ours.batches = iter(theirs.batches)
    with EventStorage() as ours.storage:
        for ours.iter in range(4):
            ours.run_step()

    for trainer in (ours, theirs):
        rates = [rate for rate, _ in trainer.storage.history("lr").values()]
        assert rates == pytest.approx([5e-5, 7.5e-5, 1e-4, 1e-5])
    our_move, their_move = (
        torch.nn.utils.parameters_to_vector(trainer.model.parameters()) - start
        for trainer in (ours, theirs)
    )
    assert (our_move - their_move).norm() < 0.02 * our_move.norm()
    # Adam's steps hide the gradient's scale, so the clipping shows only in its moments.
    our_moment, their_moment = (
        trainer.optimizer.state[trainer.model.decoder.queries]["exp_avg"]
        for trainer in (ours, theirs)
    )
    assert (our_moment - their_moment).norm() < 0.02 * our_moment.norm()


def test_the_subclass_takes_a_config_in_epochs_and_resumes_and_scores(cfg, tmp_path):
    cfg.merge_from_list(["SOLVER.MAX_ITER", 0, "SOLVER.EPOCHS", 1.0, "SOLVER.DECAY_EPOCHS", [0.75]])
    cfg.merge_from_list(["SOLVER.AMP.ENABLED", True, "SOLVER.CHECKPOINT_PERIOD", 2])
    with pytest.raises(PsgError, match="needs SOLVER.MAX_ITER"):
        build_lr_scheduler(cfg, None)

    cfg.DATASETS.TEST = ()
    first = PsgDefaultTrainer(cfg)
    first.resume_or_load()
    first.train()
    (tmp_path / "last_checkpoint").write_text("model_0000001.pth")
    cfg.DATASETS.TEST = ("stock",)
    resumed = PsgDefaultTrainer(cfg)
    resumed.resume_or_load()
    resumed.train()
    assert resumed.storage.history("lr").values() == first.storage.history("lr").values()[2:]
    assert resumed.storage.history("lr").latest() == pytest.approx(1e-5)
    assert {"openpsg/R@20", "panoptic/PQ"} <= resumed.storage.latest().keys()
    assert len((tmp_path / "inference/stock/graphs.jsonl").read_text().splitlines()) == 8
