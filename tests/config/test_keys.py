import runpy

import pytest
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY

from psg_blip import CRF, PsgError
from psg_blip.config import UP_TO_ONE, Key, Stage, defaults, is_set, register_config
from psg_blip.config.declarations import declared_keys, stage_of
from psg_blip.config.layers import load_config
from psg_blip.config.nodes import flatten
from psg_blip.settings.effects import why_no_effect
from psg_blip.settings.ranges import check_ranges
from tests.helpers import ROOT, config


def test_the_reference_page_is_up_to_date():
    written = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    tool = runpy.run_path(str(ROOT / "tools/config_docs.py"))
    assert written == tool["page"](), "run: python tools/config_docs.py"


def test_each_declaration_names_a_key_or_a_section_and_has_a_sentence():
    names = flatten(defaults.default_config())
    for declared, key in declared_keys().items():
        assert any(f"{name}.".startswith(f"{declared}.") for name in names), declared
        assert key.help.endswith(".") and "|" not in key.help, declared


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("SOLVER.BASE_RL", r"; did you mean BASE_LR\?$"),
        ("solver.base_lr", r"; did you mean SOLVER.BASE_LR\?"),
        ("SOLVR.EPOCHS", r"; did you mean SOLVER.EPOCHS\?"),
        ("EPOCHS", r"; did you mean SOLVER.EPOCHS\?$"),
        ("MODEL.CATQ.RELATION_THRESHOLD", r"; did you mean MODEL.INFERENCE.RELATION_THRESHOLD\?$"),
        ("DATASETS.NUM_WORKER", r"; did you mean DATALOADER.NUM_WORKERS\?$"),
        ("MODEL.GUIDANCE", r"; did you mean MODEL.CATQ.GUIDANCE\?$"),
        ("SOLVER.XYZZY", "$"),
        ("MINE.XYZZY", ". If your own code adds it, give --import MODULE"),
    ],
)
def test_a_mistyped_key_suggests_the_nearest_in_any_section(typed, hint):
    with pytest.raises(PsgError, match=f"there is no config key {typed}{hint}"):
        config(typed, 1)


@pytest.fixture
def register_model(monkeypatch):
    """Registers a subclass of the CRF with these keys, as if it were one of the package's."""

    def register(keys):
        model = type("Added", (CRF,), {"config_keys": keys, "__module__": "psg_blip.added"})
        monkeypatch.setitem(META_ARCH_REGISTRY._obj_map, "Added", model)

    return register


def test_one_declaration_gives_a_key_its_default_its_range_and_its_conditions(register_model):
    share = Key(0.5, "A share.", Stage.TRAINING, valid=UP_TO_ONE, needs=[is_set("MODEL.ADDED.ON")])
    register_model({"MODEL.ADDED.ON": Key(False, "A switch."), "MODEL.ADDED.SHARE": share})
    added = "MODEL.META_ARCHITECTURE", "Added"

    assert config().MODEL.ADDED == {"ON": False, "SHARE": 0.5}
    assert stage_of("MODEL.ADDED.SHARE") == Stage.TRAINING
    assert why_no_effect("MODEL.ADDED.SHARE", config()) == "it needs the model Added"
    assert why_no_effect("MODEL.ADDED.SHARE", config(*added)) == "it needs MODEL.ADDED.ON"
    assert not why_no_effect("MODEL.ADDED.SHARE", config(*added, "MODEL.ADDED.ON", True))
    assert not why_no_effect("MODEL.CRF.RANK", config(*added))  # from its base class
    with pytest.raises(PsgError, match="MODEL.ADDED.SHARE must be from 0 to 1, not 2"):
        check_ranges(config(*added, "MODEL.ADDED.ON", True, "MODEL.ADDED.SHARE", 2))


def test_a_model_cannot_change_the_default_of_another_models_key(register_model):
    register_model({"MODEL.DIM": Key(8, "A width.")})
    with pytest.raises(PsgError, match="Added declares MODEL.DIM again"):
        config()


@pytest.fixture
def open_section(monkeypatch):
    monkeypatch.setattr(defaults, "_user_configs", [])
    register_config(lambda cfg: setattr(cfg, "MINE", CfgNode({"RATE": 0.0}, new_allowed=True)))


@pytest.mark.usefixtures("open_section")
def test_a_users_open_section_takes_new_keys_from_a_file_and_from_the_command_line(tmp_path):
    text = "_BASE_: psg_blip://demo.yaml\nMINE: {RATE: -1, INNER: {SIZES: [1, a], NAME: b}}"
    (tmp_path / "a.yaml").write_text(text)
    cfg = load_config(tmp_path / "a.yaml", ["MINE.EPS", "1e-3", "MINE.INNER.NAME", "2"])
    assert cfg.MINE == {"RATE": -1.0, "EPS": 0.001, "INNER": {"SIZES": [1, "a"], "NAME": "2"}}
    assert cfg.MODEL.DIM == 64
    assert not why_no_effect("MINE.INNER.SIZES", cfg)
    check_ranges(cfg)


@pytest.mark.usefixtures("open_section")
@pytest.mark.parametrize("text", ["MINE: {DAY: 2027-01-01}", "MINE: {X: \"{'a': 1}\"}"])
def test_a_users_new_key_must_hold_a_plain_value(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(PsgError, match=r"a.yaml: MINE.\w+ must be a number, a text"):
        load_config(tmp_path / "a.yaml")
