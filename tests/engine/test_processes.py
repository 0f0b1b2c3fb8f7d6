"""Several CPU processes, from --num-gpus and --num-machines."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml

from psg_blip.config import CONFIGS
from psg_blip.config.nodes import flatten
from psg_blip.data.loader import training_batches
from psg_blip.data.mapper import TrainingMapper
from psg_blip.data.records import load_split
from tests.engine.helpers import assert_same_graphs, free_port, start_training
from tests.helpers import config, samples, stored, train_net


@pytest.fixture(scope="module")
def pair(scenes, tmp_path_factory):
    """Two training images. The first one's only relation is to a segment out of the picture."""
    root = shutil.copytree(scenes, tmp_path_factory.mktemp("pair") / "scenes")
    content = json.loads((root / "psg/psg.json").read_text())
    content["data"] = content["data"][:2] + content["data"][-1:]
    first = content["data"][0]
    first |= {"annotations": [], "relations": [[0, len(first["segments_info"]), 0]]}
    first["segments_info"].append({"id": 99, "category_id": 0})
    (root / "psg/psg.json").write_text(json.dumps(content))

    split = load_split(root / "psg/psg.json", root / "coco", "train")
    assert [
        len(s["graph"].edges) > 0
        for s in samples(config(vocabulary=split.vocabulary), split.records)
    ] == [0, 1]
    return root


def ablation(name):
    """The MODEL keys that a shipped config sets, as overrides."""
    content = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text(encoding="utf-8"))
    return " ".join(f"MODEL.{key} {value}" for key, value in flatten(content["MODEL"]).items())


ONE_HOT = "MODEL.LABELS.VECTORS one-hot"
SWITCHES = {
    "mask2former": ablation("mask2former_R50"),
    "table2_seesaw": ablation("ablations/table2_seesaw"),
    "concat_without_text": " ".join(
        [ablation("ablations/table4_pair_concat"), ablation("ablations/table3_no_text")]
    ),
    "no_soag_or_fusion": "MODEL.CATQ.SOAG False MODEL.CATQ.FUSION_LAYERS 0",
    "grounded_with_gcn": f"MODEL.CATQ.GROUNDED True MODEL.GCN.ENABLED True {ONE_HOT}",
    "mask2former_crf": f"MODEL.META_ARCHITECTURE Mask2FormerCRF {ONE_HOT}",
    "crf": f"MODEL.META_ARCHITECTURE CRF {ONE_HOT}",
}
SOAK_SWITCHES = {
    "catq": ablation("catq_R50"),
    "table3_text": ablation("ablations/table3_text"),
    "table3_no_text": ablation("ablations/table3_no_text"),
    "table4_pair_mean": ablation("ablations/table4_pair_mean"),
    "table4_pair_concat": ablation("ablations/table4_pair_concat"),
    "table5_lambda_1": ablation("ablations/table5_lambda_1"),
}


@pytest.mark.parametrize(
    "name", [*SWITCHES, *(pytest.param(name, marks=pytest.mark.soak) for name in SOAK_SWITCHES)]
)
def test_two_processes_train_with_a_rank_that_has_no_relation(pair, tmp_path, name):
    # DistributedDataParallel fails at the second step if the first left a parameter out.
    options = "SOLVER.IMS_PER_BATCH 2 SOLVER.MAX_ITER 3 DATALOADER.NUM_WORKERS 1"
    switches = (SWITCHES | SOAK_SWITCHES)[name]
    start_training(pair, tmp_path, f"{options} {switches}", "--num-gpus 2").ends_with(0)
    content = stored(tmp_path / "model_final.pth")
    assert (content["trainer"]["steps"], content["trainer"]["skipped"]) == (3, 0)
    scores = json.loads((tmp_path / "metrics_demo_test.json").read_text())
    assert scores["images"] == 1  # so one rank had none
    if name == "table2_seesaw":
        relations = json.loads((pair / "psg/psg.json").read_text())["data"][1]["relations"]
        expected = 3 * np.bincount([p for _, _, p in relations], minlength=8)
        assert content["model"]["criterion.predicate_loss.counts"].tolist() == expected.tolist()


def test_ranks_machines_accumulation_and_one_batch_give_the_same_gradient(scenes, tmp_path):
    uneven = shutil.copytree(scenes, tmp_path / "scenes")
    content = json.loads((uneven / "psg/psg.json").read_text())
    content["data"] = content["data"][:2]
    del content["data"][0]["relations"][1:]
    (uneven / "psg/psg.json").write_text(json.dumps(content))

    def start(name, per_forward, flags=""):
        options = f"""SOLVER.IMS_PER_BATCH 2 SOLVER.IMS_PER_FORWARD {per_forward} SOLVER.MAX_ITER 1
            SOLVER.CLIP_GRADIENTS.ENABLED False MODEL.LOSS.SEESAW.ENABLED True DATASETS.TEST ()"""
        return start_training(uneven, tmp_path / name, options, flags)

    def gradient(name):
        """After one step, Adam's first moment is a tenth of the gradient."""
        state = stored(tmp_path / name / "model_final.pth")["trainer"]["optimizer"]["state"]
        return torch.cat([10 * state[index]["exp_avg"].flatten() for index in sorted(state)])

    machines = f"--num-machines 2 --dist-url tcp://127.0.0.1:{free_port()} --machine-rank"
    for machine in [start("machines", 1, f"{machines} 0"), start("other", 1, f"{machines} 1")]:
        machine.ends_with(0)
    start("ranks", 1, "--num-gpus 2").ends_with(0)
    start("accumulated", 1).ends_with(0)
    start("batch", 2).ends_with(0)
    expected = gradient("batch")
    assert expected.norm() > 1
    for name in ("machines", "ranks", "accumulated"):
        assert (gradient(name) - expected).norm() < 1e-4 * expected.norm(), name


@pytest.mark.parametrize("processes", [2, 3])
def test_any_number_of_processes_gives_the_same_scores(trained, scenes, tmp_path, processes):
    options = f"MODEL.WEIGHTS {trained}/model_final.pth"
    start_training(scenes, tmp_path, options, f"--eval-only --num-gpus {processes}").ends_with(0)
    one = json.loads((trained / "metrics_demo_test.json").read_text())
    many = json.loads((tmp_path / "metrics_demo_test.json").read_text())
    assert many["images"] == 5 and one["panoptic"]["PQ"] > 0
    for group in ("openpsg", "single_mask", "panoptic"):
        assert many[group] == pytest.approx(one[group], abs=1e-9)
    assert_same_graphs(tmp_path, trained)


@pytest.mark.soak
def test_two_processes_train_over_30_sizes_with_no_compiler(scenes, split, tmp_path):
    options = ["INPUT.MIN_SIZE_TRAIN", list(range(40, 168, 4))]
    options += ["SOLVER.IMS_PER_BATCH", 10, "SOLVER.MAX_ITER", 15, "DATASETS.TEST", "()"]
    cfg = config(*options, vocabulary=split.vocabulary)
    batches = training_batches(cfg, split.records, range(15), TrainingMapper(cfg))
    assert len({sample["image"].shape for batch in batches for sample in batch}) >= 30
    options += ["SOLVER.AMP.ENABLED", True]
    train_net(scenes, tmp_path, ["--num-gpus", 2], options, PATH="", CXX="missing")
    assert stored(tmp_path / "model_final.pth")["trainer"]["skipped"] == 0
