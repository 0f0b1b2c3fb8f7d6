"""A result is never replaced, a resumed run is the same run, and a score means what it says."""

import json
import shutil
import zipfile

import PIL.Image
import pytest
import torch
from detectron2.modeling import META_ARCH_REGISTRY

from psg_blip import CATQ, Predictor, PsgError, Weights
from psg_blip.checkpoint import save_checkpoint
from psg_blip.config import BLIP2_URL, CONFIGS
from psg_blip.engine.trainer import Trainer
from psg_blip.evaluation import SceneGraphEvaluator
from psg_blip.modeling.blip2.model import Blip2
from psg_blip.modeling.catq import model as catq
from psg_blip.utils.files import written_whole
from tests.helpers import psg_blip, scores_in, small_model, stored, train

TOP = ("metrics_demo_test.json", "recall_demo_test.png", "inference/demo_test/graphs.jsonl")


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def top_files(folder):
    return [(folder / name).read_bytes() for name in TOP]


def latest_source(folder, dataset="demo_test"):
    metrics = max(folder.glob(f"evaluations/*/metrics_{dataset}.json"))
    return json.loads(metrics.read_text())["source"]


def test_each_evaluation_keeps_its_own_results_which_name_their_source(run, trained, scenes):
    before = top_files(run)
    train(scenes, run, "DATASETS.FIRST_IMAGES 2", "--eval-only")
    train(
        scenes,
        run,
        f"MODEL.WEIGHTS {trained}/model_final.pth INPUT.MIN_SIZE_TEST 32",
        "--eval-only",
    )
    assert top_files(run) == before

    folders = sorted((run / "evaluations").iterdir())
    assert [scores_in(folder / TOP[0])["images"] for folder in folders] == [5, 2, 5]
    assert top_files(folders[0]) == before
    source = latest_source(run)
    assert source["checkpoint"] == f"{trained}/model_final.pth" and source["steps"] == 60
    assert source["annotations"] == f"{scenes}/psg/psg.json"
    assert source["settings"]["INPUT.MIN_SIZE_TEST"] == 32
    assert json.loads((folders[2] / "inference/demo_test/source.json").read_text()) == source
    assert json.loads(PIL.Image.open(folders[2] / TOP[1]).info["Source"]) == source


def test_a_longer_run_keeps_a_result_that_has_no_folder_of_its_own(run, scenes):
    shutil.rmtree(run / "evaluations")
    before = top_files(run)
    psg_blip("train", "--resume", "OUTPUT_DIR", run, "SOLVER.MAX_ITER", 61)
    assert top_files(next(run.glob("evaluations/*_earlier"))) == before != top_files(run)


def test_two_writers_of_one_file_do_not_harm_each_other(split, tmp_path):
    with written_whole(tmp_path / "a") as first, written_whole(tmp_path / "a") as second:
        first.write(b"first")
        second.write(b"the second")
    assert (tmp_path / "a").read_bytes() == b"first"
    evaluators = [SceneGraphEvaluator(split, tmp_path) for _ in range(2)]
    for evaluator in evaluators:
        evaluator.reset()
    assert len(list(tmp_path.glob("graphs.jsonl.*"))) == 2


def test_score_replaces_only_what_it_wrote(run, scenes, tmp_path):
    command = ["score", run / TOP[2], "--annotations", scenes / "psg/psg.json"]
    command += ["--image-root", scenes / "coco"]
    (tmp_path / "notes.txt").write_text("mine")
    for flag, path in [
        ("--json", tmp_path / "notes.txt"),
        ("--json", run / TOP[0]),
        ("--plot", run / TOP[1]),
    ]:
        content = path.read_bytes()
        with pytest.raises(SystemExit, match="would be lost"):
            psg_blip(*command, flag, path)
        assert path.read_bytes() == content
    for _ in range(2):
        psg_blip(*command, "--json", tmp_path / "a.json", "--plot", tmp_path / "a.png")


def test_score_matches_predicts_graphs_by_their_files(run, scenes, tmp_path):
    photos = shutil.copytree(scenes / "coco/images", tmp_path / "elsewhere")
    options = "--threshold", 0, "--top-k", 1000, "--no-pictures", "--output", tmp_path / "out"
    psg_blip("predict", photos, "--weights", run / "model_final.pth", *options)
    data = "--annotations", scenes / "psg/psg.json", "--image-root", scenes / "coco"
    psg_blip("score", tmp_path / "out/graphs.jsonl", *data, "--json", tmp_path / "a.json")
    assert scores_in(tmp_path / "a.json") == scores_in(run / TOP[0]) | {"graphs_left_out": 8}

    lines = (tmp_path / "out/graphs.jsonl").read_text()
    (tmp_path / "twice.jsonl").write_text(lines + lines.replace("elsewhere", "another"))
    with pytest.raises(SystemExit, match="line 14: an earlier line is for image 'test0' too"):
        psg_blip("score", tmp_path / "twice.jsonl", *data)


def test_a_fault_in_a_step_is_logged(scenes, tmp_path, monkeypatch):
    def fail(self):
        raise ZeroDivisionError("a bug")

    monkeypatch.setattr(Trainer, "run_step", fail)
    with pytest.raises(ZeroDivisionError):
        train(scenes, tmp_path)
    assert "ZeroDivisionError: a bug" in (tmp_path / "log.txt").read_text()


def test_a_files_inference_settings_apply_but_not_its_architecture(run, scenes, tmp_path):
    def settings(file, *options):
        datasets = "DATASETS.TEST", "['demo_test']", "DATASETS.DEMO_ROOT", scenes
        psg_blip(
            "train", "--eval-only", "--config-file", file, *datasets, "OUTPUT_DIR", run, *options
        )
        found = latest_source(run)["settings"]
        keys = "INPUT.MIN_SIZE_TEST", "MODEL.INFERENCE.LOGIT_ADJUSTMENT"
        assert found["MODEL.INFERENCE.RELATION_THRESHOLD"] == 0.1  # the training's override
        return [found[key] for key in keys]

    (tmp_path / "a.yaml").write_text(f"_BASE_: {CONFIGS}/base.yaml\nINPUT:\n  MIN_SIZE_TEST: 96")
    assert settings("catq_plus_long_tail_R50.yaml") == [64, 0.5]
    assert settings(tmp_path / "a.yaml") == [96, 0]
    assert settings(tmp_path / "a.yaml", "INPUT.MIN_SIZE_TEST", 48) == [48, 0]


def test_a_fine_tuned_run_is_scored_and_repeated_from_its_own_config(trained, scenes, tmp_path):
    start = f"MODEL.WEIGHTS {trained}/model_final.pth"
    train(scenes, tmp_path / "a", start)
    train(scenes, tmp_path / "a", start, "--eval-only --resume")
    assert latest_source(tmp_path / "a")["steps"] == 2

    moved = (tmp_path / "a").rename(tmp_path / "moved")
    psg_blip("train", "--config-file", moved / "config.yaml", "--eval-only")
    assert latest_source(moved)["checkpoint"] == str(moved / "model_final.pth")
    psg_blip("train", "--config-file", moved / "config.yaml", "OUTPUT_DIR", tmp_path / "again")
    first, again = (stored(folder / "model_final.pth") for folder in (moved, tmp_path / "again"))
    torch.testing.assert_close(again["model"], first["model"], atol=0, rtol=0)


def test_a_resumed_run_keeps_its_own_settings(scenes, tmp_path):
    own = "SOLVER.CHECKPOINTS_KEPT 0 SOLVER.CHECKPOINT_PERIOD 1 SOLVER.BASE_LR 0.01 SEED -1"
    train(scenes, tmp_path, f"{own} SOLVER.MAX_ITER 5")
    seed = Weights(str(tmp_path / "model_final.pth")).config.SEED
    moved = shutil.copytree(scenes, tmp_path / "moved")
    train(moved, tmp_path, "SOLVER.MAX_ITER 7 DATALOADER.NUM_WORKERS 1", "--resume")
    cfg = Weights(str(tmp_path / "model_final.pth")).config
    assert (cfg.SOLVER.BASE_LR, cfg.SOLVER.MAX_ITER, seed) == (0.01, 7, cfg.SEED)
    assert len(list(tmp_path.glob("model_0*.pth"))) == 5


def test_each_change_that_makes_another_run_is_named(scenes, tmp_path):
    train(scenes, tmp_path / "run")
    config = (tmp_path / "run/config.yaml").read_bytes()
    changes = "SOLVER.BASE_LR 1 MODEL.DECODER.HEADS 2 MODEL.PIXEL_MEAN [1,2,3] SOLVER.MAX_ITER 1"
    changes += " SOLVER.WEIGHT_DECAY 0.5 SOLVER.BETAS [0.5,0.5] DATASETS.VAL_PHOTOS 2 SEED 5"
    with pytest.raises(SystemExit, match="another run") as refusal:
        train(scenes, tmp_path / "run", changes, "--resume")
    assert all(key in str(refusal.value) for key in changes.split()[::2])

    (tmp_path / "a.yaml").write_text(f"_BASE_: {CONFIGS}/demo.yaml\nSOLVER:\n  IMS_PER_BATCH: 4")
    with pytest.raises(SystemExit, match="IMS_PER_BATCH from 2 to 4"):
        psg_blip(
            "train",
            "--resume",
            "--config-file",
            tmp_path / "a.yaml",
            "OUTPUT_DIR",
            tmp_path / "run",
        )
    with pytest.raises(SystemExit, match="SOAG from True to False.*IMS_PER_BATCH from 2 to 8"):
        own = "DATASETS.DEMO_ROOT", scenes, "MODEL.CATQ.SOAG", False
        psg_blip("demo", "OUTPUT_DIR", tmp_path / "run", *own)

    other = shutil.copytree(scenes, tmp_path / "other") / "psg/psg.json"
    other.write_text(json.dumps(json.loads(other.read_text()) | {"test_image_ids": ["train0"]}))
    with pytest.raises(SystemExit, match="the images or the labels"):
        train(tmp_path / "other", tmp_path / "run", flags="--resume")
    assert (tmp_path / "run/config.yaml").read_bytes() == config


def test_no_validation_or_held_out_score_comes_from_what_was_trained_on(trained, scenes, tmp_path):
    psg_blip("pack", trained / "model_final.pth", "--output", tmp_path / "packed")
    moved = shutil.copytree(scenes, tmp_path / "moved")
    for weights, flags in [(trained / "model_final.pth", ""), (tmp_path / "packed", "--eval-only")]:
        with pytest.raises(SystemExit, match="was trained on 3 of the 3 images"):
            train(moved, tmp_path / "a", f"MODEL.WEIGHTS {weights} DATASETS.VAL_PHOTOS 3", flags)
        with pytest.raises(SystemExit, match="was trained on circle"):
            options = f"MODEL.WEIGHTS {weights} DATASETS.HELD_OUT_CLASSES ['circle']"
            train(moved, tmp_path / "a", options, flags)

    train(scenes, tmp_path / "b", "DATASETS.VAL_PHOTOS 3")
    train(
        scenes, tmp_path / "b", "DATASETS.VAL_PHOTOS 2 DATASETS.TEST ['demo_train']", "--eval-only"
    )
    assert latest_source(tmp_path / "b", "demo_train")["images_trained_on"] == 5


def test_a_checkpoint_with_a_zeroed_block_does_not_load(run):
    path = run / "model_final.pth"
    largest = max(
        zipfile.ZipFile(path).infolist(), key=lambda m: m.file_size * ("/data/" in m.filename)
    )
    with path.open("r+b") as file:
        file.seek(largest.header_offset + 1000)
        file.write(bytes(64))
    with pytest.raises(PsgError, match="model_final.pth.* fails its checksum"):
        Predictor(path)


@META_ARCH_REGISTRY.register()
class MyCATQ(CATQ):
    def __init__(self, cfg):
        super().__init__(cfg)
        self.spatial_prior = torch.nn.Parameter(torch.randn(3))


def test_a_subclass_loads_with_the_public_blip2_and_its_own_parameter(tmp_path, monkeypatch):
    def stand_in(own, needs_text):
        return Blip2(own.VISION, own.QFORMER, own.TOKENS)

    monkeypatch.setattr(catq, "build_blip2", stand_in)  # so that nothing is downloaded
    options = "MODEL.META_ARCHITECTURE", "MyCATQ", "MODEL.BLIP2.WEIGHTS", BLIP2_URL
    cfg, model = small_model(*options)
    save_checkpoint(tmp_path / "a.pth", model, cfg)
    assert stored(tmp_path / "a.pth")["blip2_left_out"] == BLIP2_URL

    cfg, started = small_model(*options)
    Weights(str(tmp_path / "a.pth")).initialise(started, cfg)
    for loaded in (started, Predictor(tmp_path / "a.pth", "cpu").model):
        assert loaded.spatial_prior.equal(model.spatial_prior)


def test_class_names_in_a_config_must_be_the_datasets(run, scenes, tmp_path):
    for folder, flags in ((tmp_path / "new", ""), (run, "--eval-only")):
        with pytest.raises(SystemExit, match="MODEL.VOCABULARY.STUFF does not hold"):
            train(scenes, folder, "MODEL.VOCABULARY.STUFF ['lava']", flags)


def test_the_log_names_a_pretrained_backbone(scenes, tmp_path):
    train(scenes, tmp_path, "MODEL.TIMM.NAME resnet18.a1_in1k SOLVER.MAX_ITER 1 DATASETS.TEST ()")
    log = (tmp_path / "log.txt").read_text()
    assert "timm's resnet18.a1_in1k (pretrained)" in log and "weights are random" not in log
