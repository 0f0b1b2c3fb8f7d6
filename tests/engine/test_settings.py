import shutil

import pytest
import torch

from psg_blip import PsgError
from psg_blip.config import CONFIGS
from psg_blip.engine import run
from psg_blip.engine.arguments import argument_parser, make_plan
from psg_blip.engine.solver import Schedule
from psg_blip.settings import load_config
from tests.helpers import config, psg_blip


def configure(args):
    return make_plan(args).cfg


def test_the_default_is_the_papers_recipe(tmp_path):
    cfg = configure(argument_parser().parse_args(["OUTPUT_DIR", str(tmp_path)]))
    schedule = Schedule(cfg.SOLVER, 45697)
    assert (
        schedule.steps == 114243
        and cfg.MODEL.META_ARCHITECTURE == "CATQ"
        and cfg.MODEL.BLIP2.ENABLED
    )
    assert schedule.factor(0) == schedule.factor(85682) == 1
    assert schedule.factor(85683) == 0.1


def test_overrides_of_the_schedule():
    assert Schedule(config("SOLVER.EPOCHS", 2, file="catq_R50.yaml").SOLVER, 100).steps == 25
    short = Schedule(config("SOLVER.MAX_ITER", 40, file="catq_R50.yaml").SOLVER, 100)
    assert [short.factor(step) for step in (29, 30)] == pytest.approx([1, 0.1])


def test_the_later_length_wins_and_the_decay_keeps_its_place():
    def steps(*options):
        return Schedule(config(*options).SOLVER, 80).steps  # the file has MAX_ITER 3000

    assert steps("SOLVER.EPOCHS", 1) == steps("SOLVER.MAX_ITER", 7, "SOLVER.EPOCHS", 1) == 10
    assert steps("SOLVER.EPOCHS", 1, "SOLVER.MAX_ITER", 7) == 7
    twelve = Schedule(config("SOLVER.EPOCHS", 12, file="catq_R50.yaml").SOLVER, 80)
    assert [twelve.factor(step) for step in (89, 90)] == pytest.approx([1, 0.1])


@pytest.mark.parametrize(("method", "share"), [("linear", 0.4), ("constant", 0.2)])
def test_warm_up(method, share):
    options = "SOLVER.WARMUP_ITERS 4 SOLVER.WARMUP_FACTOR 0.2 SOLVER.WARMUP_METHOD"
    schedule = Schedule(config(*options.split(), method, file="catq_R50.yaml").SOLVER, 80)
    assert [schedule.factor(step) for step in (1, 4)] == pytest.approx([share, 1])


def test_an_annotation_file_alone_chooses_the_datasets():
    datasets = config("DATASETS.ANNOTATIONS", "mine.json").DATASETS
    assert (datasets.TRAIN, datasets.TEST) == (("own_train",), ("own_test",))


def test_every_shipped_config_loads_and_has_its_own_folder(tmp_path):
    for path in set(CONFIGS.rglob("*.yaml")) - {CONFIGS / "base.yaml"}:
        words = ["--config-file", str(path), "OUTPUT_DIR", str(tmp_path)]
        configure(argument_parser().parse_args(words))
    folders = [load_config(path, []).OUTPUT_DIR for path in CONFIGS.rglob("*.yaml")]
    assert len(set(folders)) == len(folders) > 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("SOLVER.BASE_RL 1", "no config key SOLVER.BASE_RL; did you mean BASE_LR"),
        ("DATALOADER.SAMPLER_TRAIN Mine", "one of TrainingSampler.*give --import"),
        ("MODEL.DEVICE gpu", "must be cpu, cuda"),
        ("MODEL.META_ARCHITECTURE CATQ+", "not a model of psg-blip"),
        ("TEST.BEST_BY PQ", "must be one of"),
        ("--annotations a.json", "go together"),
        ("SOLVER.MAX_ITER many", "SOLVER.MAX_ITER takes a value like"),
        ("SOLVER.MAX_ITER 5 --resume", "KEY VALUE pairs"),
        ("--config-file nowhere.yaml", "no config file"),
        ("--num-gpus 3 MODEL.DEVICE cpu", "does not divide among 3"),
        (
            f"--eval-only --num-gpus {2 + torch.cuda.device_count()} MODEL.WEIGHTS ''",
            "add MODEL.DEVICE cpu",
        ),
        ("--eval-only", "needs MODEL.WEIGHTS"),
        ("--eval-only MODEL.WEIGHTS nowhere.pth", "no file of weights"),
        ("--num-machines 2", "--dist-url"),
        ("SOLVER.MAX_ITER -1", "SOLVER.MAX_ITER must be 0 or more"),
        ("INPUT.MAX_SIZE_TEST 0", "INPUT.MAX_SIZE_TEST must be over 0"),
        ("DATASETS.FIRST_IMAGES -1", "FIRST_IMAGES must be 0 or more"),
        ("MODEL.INFERENCE.LOGIT_ADJUSTMENT 5", "LOGIT_ADJUSTMENT must be from 0 to 1"),
        ("MODEL.DECODER.HEADS 3", "a multiple of MODEL.DECODER.HEADS 3"),
        ("SOLVER.EPOCHS 0", "SOLVER.EPOCHS must be over 0"),
        ("SOLVER.BETAS [0.9]", "SOLVER.BETAS must be a list of 2"),
        ("INPUT.MIN_SIZE_TRAIN [1.5]", "INPUT.MIN_SIZE_TRAIN takes a list like"),
        ("SOLVER.LR_SCHEDULER_NAME Poly", "LR_SCHEDULER_NAME must be one of"),
        ("SOLVER.CLIP_GRADIENTS.CLIP_TYPE value", "CLIP_TYPE .* no effect.* L2 norm"),
        ("MODEL.DECODER {}", "is a section"),
        ("DATALOADER.SAMPLER_TRAIN RepeatFactorTrainingSampler", "needs a DATALOADER.REPEAT_THR"),
        ("--config-file demo.yaml MODEL.BACKBONE.FREEZE_AT 3", "FREEZE_AT .* no effect"),
        (
            "DATASETS.ANNOTATIONS a DATASETS.TRAIN ['a'] DATASETS.TEST []",
            "ANNOTATIONS .* no effect",
        ),
    ],
)
def test_mistakes_show_at_the_start(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PsgError, match=message):
        configure(argument_parser().parse_args([word.strip("'") for word in arguments.split()]))


def test_a_config_file_as_people_write_it(tmp_path):
    text = f"_BASE_: {CONFIGS / 'demo.yaml'}\n"
    text += "SOLVER:\n  EPOCHS: 3\n  BASE_LR: 1e-3\nOUTPUT_DIR: 2027\n"
    (tmp_path / "a.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    cfg = load_config(tmp_path / "a.yaml", [])
    assert (cfg.SOLVER.EPOCHS, cfg.SOLVER.BASE_LR, cfg.OUTPUT_DIR, cfg.MODEL.DIM) == (
        3,
        0.001,
        "2027",
        64,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold config keys"),
        ("OUTPUT_DIR:", "OUTPUT_DIR takes a value"),
        ("SOLVER:\n  EPOCH: 3", "no config key SOLVER.EPOCH"),
        ("_BASE_: gone.yaml", "gone.yaml"),
        ("_BASE_: a.yaml", "its own _BASE_"),
        ("SOLVER:\n  EPOCHS: 3\nSEED: 1\nSOLVER:\n  GAMMA: 0.5", "line 4: SOLVER is there twice"),
        ("SOLVER.EPOCHS: 2\nSOLVER:\n  EPOCHS: 3", "SOLVER.EPOCHS is set twice"),
        ("SEED: !!python/object/apply:os.getpid []", "could not determine a constructor"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(PsgError, match=f"a.yaml.*{message}"):
        load_config(tmp_path / "a.yaml", [])


def test_named_weights_win_over_the_folders_checkpoint(trained, tmp_path):
    named = shutil.copy(trained / "model_final.pth", tmp_path / "named.pth")
    (tmp_path / "a.yaml").write_text(f"_BASE_: {CONFIGS / 'demo.yaml'}\nMODEL:\n  WEIGHTS: {named}")

    def chosen(*words):
        words = ["--eval-only", *words, "OUTPUT_DIR", trained]
        return configure(argument_parser().parse_args(list(map(str, words)))).MODEL.WEIGHTS

    assert (
        chosen("MODEL.WEIGHTS", named) == chosen("--config-file", tmp_path / "a.yaml") == str(named)
    )
    last = str(trained / "model_final.pth")
    assert chosen() == chosen("--resume", "--config-file", tmp_path / "a.yaml") == last


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("psg/psg.json", "no annotation file at .*psg/psg.json.* beside coco/"),
        ("coco/images/test2.png", "'test2'"),
    ],
)
def test_missing_data_shows_before_the_model_is_built(
    scenes, tmp_path, missing, message, monkeypatch
):
    root = shutil.copytree(scenes, tmp_path / "data")
    (root / missing).unlink()
    monkeypatch.setattr(run, "build_run_model", None)
    data = "--annotations", root / "psg/psg.json", "--image-root", root / "coco"
    with pytest.raises(SystemExit, match=message):
        psg_blip("train", "--config-file", "demo.yaml", *data, "OUTPUT_DIR", tmp_path)
