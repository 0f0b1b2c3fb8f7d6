import logging
import select
import socket
from dataclasses import replace

import pytest
import torch

from psg_blip import Predictor, PsgError
from psg_blip.checkpoint import Weights, save_checkpoint
from tests.helpers import (
    WORDS,
    config,
    forked,
    psg_blip,
    small_model,
    status,
    stir,
    stored,
    train_net_command,
)


@pytest.fixture
def saved(tmp_path):
    def save(*options, **keywords):
        cfg, model = small_model(*options, **keywords)
        save_checkpoint(tmp_path / "model.pth", stir(model), cfg)
        return model, Weights(str(tmp_path / "model.pth"))

    return save


def test_a_checkpoint_carries_its_version_config_and_vocabulary(saved):
    model, weights = saved("MODEL.DIM", 32, "MODEL.CATQ.PROMPT", "concat")
    content = stored(weights.source)
    assert content["version"] == 1 and content["vocabulary"]["predicates"] == WORDS.predicates
    assert content["model"].keys() == model.state_dict().keys()
    cfg = config("OUTPUT_DIR", "mine", file="catq_plus_R50.yaml")
    weights.give_architecture(cfg)
    assert (cfg.MODEL.DIM, cfg.MODEL.CATQ.PROMPT, cfg.MODEL.BLIP2.WEIGHTS, cfg.OUTPUT_DIR) == (
        32,
        "concat",
        "",
        "mine",
    )

    torch.save(content | {"version": 2}, newer := weights.source + "2")
    with pytest.raises(PsgError, match="format version 2"):
        Weights(newer)


def test_weights_that_do_not_fit_are_refused(saved):
    _, weights = saved()
    for options, message in [
        (("MODEL.DECODER.SLOTS", 5), r"decoder.queries is \(3, 16, 64\), not \(3, 5, 64\)"),
        (("MODEL.DECODER.LAYERS", 4), "lacks decoder.layers.3"),
        (("MODEL.DECODER.LAYERS", 2), "has no decoder.layers.2"),
    ]:
        cfg, model = small_model(*options)
        for load in (weights.restore, weights.initialise):
            with pytest.raises(PsgError, match=message):
                load(model, cfg)
    cfg, model = small_model(vocabulary=replace(WORDS, things=("dog", "cat")))
    with pytest.raises(PsgError, match=r"things\[0\] is 'cat' against 'dog'"):
        weights.restore(model, cfg)


@pytest.mark.parametrize(
    ("change", "heads", "message"),
    [
        ({"things": ("dog", "cow")}, {"decoder.class_head"}, "classes are not"),
        (
            {"predicates": ("a", "b")},
            {"predicate_head.2", "visual_decoder.predicate_head", "criterion.predicate_loss"},
            "predicates are not",
        ),
    ],
)
def test_another_vocabulary_gets_new_heads(saved, caplog, change, heads, message):
    source, weights = saved()
    cfg, model = small_model(vocabulary=replace(WORDS, **change))
    with caplog.at_level(logging.INFO):
        weights.initialise(model, cfg)
    theirs = source.state_dict()
    assert {
        k.rsplit(".", 1)[0] for k, v in model.state_dict().items() if not torch.equal(v, theirs[k])
    } == heads
    assert message in caplog.text


@pytest.mark.parametrize("shift", [False, True])
def test_catq_starts_from_our_own_mask2former(saved, shift):
    segmenter, weights = saved("MODEL.META_ARCHITECTURE", "Mask2Former")
    cfg, model = small_model("MODEL.CATQ.SHIFT_OBJECT_SLOTS", shift)
    weights.initialise(model, cfg)
    images = [torch.randint(256, (3, 64, 64))]
    expected, masks = (m.eval().predict(images)[0].mask_logits(0) for m in (segmenter, model))
    torch.testing.assert_close(
        masks, torch.cat([expected, expected.roll(int(shift), 0)]), atol=1e-3, rtol=0
    )
    with pytest.raises(PsgError, match="does not fit CATQ"):
        weights.restore(model, cfg)


def test_the_same_names_in_another_order_keep_their_meaning(saved, caplog):
    source, weights = saved("MODEL.LOSS.SEESAW.ENABLED", True)
    words = replace(WORDS, things=("dog", "cat"), predicates=("near", "over", "on"))
    cfg, model = small_model("MODEL.LOSS.SEESAW.ENABLED", True, vocabulary=words)
    weights.initialise(model, cfg)
    images = [torch.randint(256, (3, 64, 64))]
    theirs, ours = (m.eval().predict(images)[0] for m in (source, model))
    torch.testing.assert_close(ours.class_logits, theirs.class_logits[..., [1, 0, 2, 3]])
    torch.testing.assert_close(ours.predicate_logits, theirs.predicate_logits[..., [1, 2, 0, 3]])
    assert "another order" in caplog.text


def with_config(weights, *options, **changes):
    content, cfg = stored(weights.source), weights.config.clone()
    cfg.merge_from_list(list(options))
    torch.save(content | {"config": cfg.dump()} | changes, path := weights.source + ".changed")
    return path


def test_a_checkpoints_config_chooses_no_address_and_no_folder(saved, scenes, split, tmp_path):
    _, weights = saved(vocabulary=split.vocabulary)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url, elsewhere = (
            f"http://127.0.0.1:{server.getsockname()[1]}/a.pth",
            str(tmp_path / "elsewhere"),
        )
        for key in ("MODEL.BLIP2.WEIGHTS", "MODEL.BLIP2.VIT_WEIGHTS"):
            path = with_config(weights, key, url)
            with pytest.raises(PsgError, match="neither the default nor on the hub"):
                Predictor(path)
            start = train_net_command(
                scenes, tmp_path / key, options=["MODEL.WEIGHTS", path, "SOLVER.MAX_ITER", 1]
            )
            assert status(forked(psg_blip, "train", *start)) == 0
        path = with_config(
            weights, "MODEL.WEIGHTS", url, "OUTPUT_DIR", elsewhere, "DATASETS.DEMO_ROOT", elsewhere
        )
        evaluate = train_net_command(
            scenes, tmp_path / "out", ["--eval-only"], ["MODEL.WEIGHTS", path]
        )
        assert (
            status(forked(psg_blip, "train", *evaluate)) == 0
            and not (tmp_path / "elsewhere").exists()
        )
        assert select.select([server], [], [], 0)[0] == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config": "!!python/object/apply:os.getpid []"}, "damaged config"),
        ({"config": "MODEL: {DIM: wide}"}, "damaged config"),
        ({"config": "MODEL: {META_ARCHITECTURE: RetinaNet}"}, "not a model of psg-blip"),
        ({"vocabulary": {"things": 3}}, "damaged config or vocabulary"),
        ({"model": [1]}, "holds no dict"),
    ],
)
def test_a_damaged_checkpoint_is_named(saved, changes, message):
    with pytest.raises(PsgError, match=f"model.pth.changed.*{message}"):
        Predictor(with_config(saved()[1], **changes))


def test_weights_that_are_not_finite_give_no_graph(saved):
    model, _ = saved()
    model.predicate_head[0].bias.data[0] = torch.nan
    with pytest.raises(PsgError, match="not finite"):
        model.eval()([{"image": torch.zeros(3, 32, 32)}])


def test_a_grounded_catq_starts_with_the_segmenters_own_segments(saved):
    keep = "MODEL.INFERENCE.OBJECT_THRESHOLD", 0, "MODEL.INFERENCE.OVERLAP_THRESHOLD", 0
    segmenter, weights = saved("MODEL.META_ARCHITECTURE", "Mask2Former", *keep)
    cfg, model = small_model("MODEL.CATQ.GROUNDED", True, *keep)
    weights.initialise(model, cfg)
    batch = [{"image": torch.randint(256, (3, 64, 64))}]
    (expected, segments), (pixels, ours) = (
        m.eval()(batch)[0]["panoptic_seg"] for m in (segmenter, model)
    )
    assert torch.equal(pixels, expected) and ours == segments != []


def test_a_frozen_segmenter_must_come_whole_from_the_file(saved):
    source, weights = saved("MODEL.META_ARCHITECTURE", "Mask2Former")
    frozen = "MODEL.META_ARCHITECTURE", "Mask2FormerCRF", "MODEL.CRF.FREEZE_SEGMENTER", True
    cfg, model = small_model(*frozen)
    weights.initialise(model, cfg)
    torch.testing.assert_close(model.decoder.state_dict(), source.decoder.state_dict())
    cfg, model = small_model(*frozen, vocabulary=replace(WORDS, things=("cow", "dog")))
    with pytest.raises(PsgError, match="class_head.weight is frozen"):
        weights.initialise(model, cfg)
