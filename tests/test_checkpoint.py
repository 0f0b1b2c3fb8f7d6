import logging
from dataclasses import replace

import pytest
import torch

from psg_blip import PsgError
from psg_blip.checkpoint import Weights, save_checkpoint
from tests.helpers import WORDS, config, small_model, stir, stored


@pytest.fixture
def saved(tmp_path):
    def save(*options):
        cfg, model = small_model(*options)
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
    assert (cfg.MODEL.DIM, cfg.MODEL.CATQ.PROMPT, cfg.MODEL.BLIP2.WEIGHTS, cfg.OUTPUT_DIR) == (32, "concat", "", "mine")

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
        ({"things": ("dog", "cat")}, {"decoder.class_head"}, "new class heads"),
        ({"predicates": ("a", "b")}, {"predicate_head.2", "visual_decoder.predicate_head"}, "new predicate heads"),
    ],
)
def test_another_vocabulary_gets_new_heads(saved, caplog, change, heads, message):
    source, weights = saved()
    cfg, model = small_model(vocabulary=replace(WORDS, **change))
    with caplog.at_level(logging.INFO):
        weights.initialise(model, cfg)
    theirs = source.state_dict()
    assert {k.rsplit(".", 1)[0] for k, v in model.state_dict().items() if not torch.equal(v, theirs[k])} == heads
    assert message in caplog.text


@pytest.mark.parametrize("shift", [False, True])
def test_catq_starts_from_our_own_mask2former(saved, shift):
    segmenter, weights = saved("MODEL.META_ARCHITECTURE", "Mask2Former")
    cfg, model = small_model("MODEL.CATQ.SHIFT_OBJECT_SLOTS", shift)
    weights.initialise(model, cfg)
    images = [torch.randint(256, (3, 64, 64))]
    expected, masks = (m.eval().predict(images)[0].mask_logits(0) for m in (segmenter, model))
    torch.testing.assert_close(masks, torch.cat([expected, expected.roll(int(shift), 0)]), atol=1e-3, rtol=0)
    with pytest.raises(PsgError, match="does not fit CATQ"):
        weights.restore(model, cfg)
