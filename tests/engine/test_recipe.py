"""The paper's recipe through real optimiser steps, against formulas written out here."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from psg_blip.config.nodes import assign, flatten
from psg_blip.engine.trainer import Trainer
from psg_blip.modeling.catq.text_guidance import sentences
from tests.helpers import config, labelled_model, samples, stir

# Only the sizes come from the demo. Every other setting is the paper's config's own.
SIZES = ("MODEL.DIM", "MODEL.BACKBONE", "MODEL.SMALL", "MODEL.PIXEL_DECODER", "MODEL.DECODER")
SIZES += ("MODEL.BLIP2", "MODEL.LOSS.POINTS", "INPUT.MIN_SIZE", "INPUT.CROP", "DATALOADER")


@pytest.fixture
def paper(split):
    options = "SOLVER.AMP.ENABLED", False, "SEED", 0, "SOLVER.IMS_PER_BATCH", 2
    cfg = config(*options, file="catq_plus_R50.yaml", vocabulary=split.vocabulary)
    assign(cfg, {key: value for key, value in flatten(config()).items() if key.startswith(SIZES)})
    return cfg, stir(build_model(cfg))


def test_two_steps_are_adamw_on_the_clipped_gradient(paper, split):
    cfg, model = paper
    trainer = Trainer(cfg, model, split.records)
    batches = samples(cfg, split.records[:2]), samples(cfg, split.records[2:4])
    trainer.batches = iter(batches)
    first, second = {}, {}  # Adam's moments
    for step, batch in enumerate(batches, 1):
        twin = copy.deepcopy(model)
        twin.zero_grad()
        sum(twin(batch).values()).backward()
        before = {name: p for name, p in twin.named_parameters() if p.requires_grad}
        norm = sum(p.grad.double().square().sum() for p in before.values()).sqrt()
        assert norm > 1
        with EventStorage() as trainer.storage:
            trainer.iter = step - 1
            trainer.run_step()

        for name, old in before.items():
            new = model.get_parameter(name)
            gradient = old.grad.double() * 0.1 / norm
            first[name] = 0.9 * first.get(name, 0) + 0.1 * gradient
            second[name] = 0.999 * second.get(name, 0) + 0.001 * gradient**2
            state = trainer.optimizer.state[new]
            torch.testing.assert_close(state["exp_avg"].double(), first[name], atol=1e-7, rtol=1e-2)
            torch.testing.assert_close(
                state["exp_avg_sq"].double(), second[name], atol=1e-14, rtol=2e-2
            )

            rate = 1e-5 if name.startswith("backbone.") else 1e-4
            spread = (second[name] / (1 - 0.999**step)).sqrt()
            move = -rate * (first[name] / (1 - 0.9**step) / (spread + 1e-8) + 1e-4 * old)
            error = ((new - old) - move)[spread > 1e-6]  # a smaller gradient is rounding noise
            assert (error.abs() < 0.05 * rate + 3e-7).all(), name
    assert {group["weight_decay"] for group in trainer.optimizer.param_groups} == {1e-4}


def test_the_forward_pass_and_the_guidance_follow_the_papers_equations(paper, split):
    cfg, model = paper
    batch = samples(cfg, split.records[:1])
    batch *= 2  # the loss is a mean over images
    seen = {}
    model.fusion.register_forward_hook(lambda _, inputs, output: seen.update(fused=output))
    model.decoder.register_forward_hook(lambda _, inputs, output: seen.update(unfused=output[-1]))
    losses = model(batch)
    predictions, _ = model.predict(model.images(batch))
    assert predictions.class_logits.shape[1] == cfg.MODEL.DECODER.LAYERS + 1  # each is supervised
    assert not torch.allclose(seen["fused"], seen["unfused"])

    subject, object_, relation = model.decoder.norm(seen["fused"])
    blip2, visual = model.blip2, model.visual_decoder
    patches = blip2.patch_features(blip2.preprocess(model.images(batch)))
    prompt = projected = visual.project(relation)
    for layer in visual.layers:  # equation 1
        prompt = layer(prompt, blip2.query(patches))
    logits = torch.nn.Sequential(*model.predicate_head)(torch.cat([subject, object_, relation], -1))
    expected = logits + visual.predicate_head(prompt)
    torch.testing.assert_close(predictions.predicate_logits[:, -1], expected, atol=1e-4, rtol=0)
    classes = model.decoder.class_head(torch.stack([subject, object_]))[..., :-1].transpose(0, 1)
    torch.testing.assert_close(predictions.class_logits[:, -1], classes, atol=1e-4, rtol=0)

    # Equations 2 to 6: each relation query is drawn to the likest of BLIP-2's tokens, with λ = 15.
    text = model.guidance.token_ids([". ".join(sentences(batch[0]["graph"]))])
    tokens = blip2.query(patches[:1], text)[0]
    distances = []
    for query in projected[0]:
        nearest = tokens[F.cosine_similarity(query[None], tokens).argmax()]
        distances.append((query - nearest).abs().mean().item())
    assert losses["loss_guidance"].item() == pytest.approx(15 * np.mean(distances), rel=1e-4)


def test_a_step_starts_from_no_gradient(paper, split):
    cfg, model = paper
    trainer, batch = Trainer(cfg, model, split.records), samples(cfg, split.records[:2])
    trainer.accumulate(batch)
    first = model.decoder.queries.grad.clone()
    trainer.accumulate(batch)
    torch.testing.assert_close(model.decoder.queries.grad, first)


def test_the_fourth_decoders_losses_take_their_weight(split):
    cfg, model = labelled_model(split, "MODEL.CATQ.GROUNDED", True, "MODEL.CATQ.PANOPTIC_WEIGHT", 3)
    batch = samples(cfg, split.records[:1])
    weighted = model(batch)
    model.panoptic.weight = 1
    for name, plain in model(batch).items():
        torch.testing.assert_close(weighted[name], plain * (3 if name.endswith("_panoptic") else 1))
