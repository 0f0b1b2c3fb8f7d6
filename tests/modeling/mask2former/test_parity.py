"""The same numbers as the official code, through our loaders, on files in the official layouts."""

import logging
import pickle

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from psg_blip import PsgError
from psg_blip.checkpoint import Weights
from psg_blip.data.records import load_split
from psg_blip.modeling.blip2.weights import build_blip2
from tests.helpers import config


@pytest.fixture
def openpsg_words(coco200):
    return load_split(*coco200, "test").vocabulary


def close(ours, theirs):
    difference = np.abs(ours.numpy() - theirs).max()
    print(f"largest difference: {difference:.1e}")
    assert ours.shape == theirs.shape and difference < 1e-3


@torch.no_grad()
def test_mask2former(shared, official_file, openpsg_words):
    reference = np.load(shared / "reference/mask2former_r50.npz")
    cfg = config(file="mask2former_R50.yaml", vocabulary=openpsg_words)
    model = build_model(cfg).eval()
    Weights(str(official_file)).restore(model, cfg)
    images = [torch.from_numpy(reference["image"])]

    last, _ = model.predict(images)
    close(last.class_logits[0, 0, 0], reference["class_logits"])
    close(last.mask_logits(0)[::5], reference["mask_logits_every5"])
    close(last.mask_features[0, ::16], reference["mask_features_every16"])
    close(
        model.train().predict(images)[0].class_logits[0, 1, 0],
        reference["first_layer_class_logits"],
    )


@torch.no_grad()
def test_each_of_catqs_decoders_starts_as_the_files(
    shared, official_file, openpsg_words, filled, caplog
):
    cfg = config(file="catq_R50.yaml", vocabulary=openpsg_words)
    model = build_model(cfg).eval()
    with caplog.at_level(logging.INFO):
        Weights(str(official_file)).initialise(model, cfg)
    assert "backbone 265" in caplog.text and "new heads" not in caplog.text

    arrays = {
        k.removeprefix("sem_seg_head.predictor."): v for k, v in filled("mask2former_r50").items()
    }
    for index, layer in enumerate(model.decoder.layers):
        ffn = f"transformer_ffn_layers.{index}."
        parts = {
            ffn + "linear1.": [layer.ffn.layers[0]],
            ffn + "linear2.": [layer.ffn.out],
            ffn + "norm.": [layer.ffn_norm],
        }
        for kind, name in (("cross", "multihead_attn"), ("self", "self_attn")):
            prefix, ours = (
                f"transformer_{kind}_attention_layers.{index}.",
                getattr(layer, f"{kind}_attention"),
            )
            parts[f"{prefix}{name}.in_proj_"] = [ours.query, ours.key, ours.value]
            parts[f"{prefix}{name}.out_proj."] = [ours.out]
            parts[f"{prefix}norm."] = [getattr(layer, f"{kind}_norm")]
        for prefix, modules in parts.items():
            for field in ("weight", "bias"):
                ours = torch.cat([getattr(module, field) for module in modules], dim=1)
                assert np.array_equal(ours, np.stack([arrays[prefix + field]] * 3))

    # So subjects and objects both start as Mask2Former's segments.
    reference = np.load(shared / "reference/mask2former_r50.npz")
    predictions, _ = model.predict([torch.from_numpy(reference["image"])])
    close(predictions.class_logits[0, 0, 0], reference["class_logits"][:, :-1])
    close(predictions.class_logits[0, 0, 1], reference["class_logits"][:, :-1])
    close(predictions.mask_logits(0)[:100:5], reference["mask_logits_every5"])


def test_official_file_variants_and_misfits(filled, openpsg_words, tmp_path, caplog):
    arrays, path = filled("mask2former_r50"), tmp_path / "m.pkl"
    arrays = {key.replace("static_query", "query_feat"): value for key, value in arrays.items()}
    cfg = config(file="mask2former_R50.yaml")
    model = build_model(cfg)
    path.write_bytes(pickle.dumps({"model": arrays}))
    weights = Weights(str(path))
    with caplog.at_level(logging.INFO):
        weights.initialise(model, cfg)
    assert "new heads" in caplog.text
    assert np.array_equal(
        model.decoder.queries.detach()[0], arrays["sem_seg_head.predictor.query_feat.weight"]
    )
    with pytest.raises(PsgError, match="another vocabulary.*80 things against 2"):
        weights.restore(model, cfg)
    with pytest.raises(PsgError, match="STRIDE_IN_1X1"):
        weights.initialise(
            model, config("MODEL.RESNETS.STRIDE_IN_1X1", True, file="mask2former_R50.yaml")
        )
    with pytest.raises(PsgError, match="holds no trained CATQ"):
        weights.give_architecture(config(file="catq_R50.yaml"))
    with pytest.raises(PsgError, match="psg_blip.Weights"):
        model.load_state_dict(weights.state, strict=False)
    del weights.state["sem_seg_head.predictor.transformer_ffn_layers.8.norm.bias"]
    with pytest.raises(PsgError, match="lacks decoder.layers.8.ffn_norm.bias"):
        weights.initialise(model, cfg)
    path.unlink()


@torch.no_grad()
def test_blip2_vit_l(shared, filled, tmp_path):
    files = tmp_path / "blip2_pretrained_vitL.pth", tmp_path / "clip_vit_L.pth"
    qformer = {
        key: torch.from_numpy(value) for key, value in filled("blip2_pretrained_vitL").items()
    }
    torch.save(
        {"model": qformer | {"Qformer.bert.embeddings.position_ids": torch.arange(512)[None]}},
        files[0],
    )
    torch.save(
        {key: torch.from_numpy(value) for key, value in filled("clip_vit_L").items()}, files[1]
    )
    model = build_blip2(
        config("MODEL.BLIP2.WEIGHTS", files[0], file="catq_plus_R50.yaml").MODEL.BLIP2, True
    )
    for file in files:
        file.unlink()

    reference = np.load(shared / "reference/blip2_vitL.npz")
    text = torch.from_numpy(reference["input_ids"])
    patches = model.patch_features(
        torch.from_numpy(reference["pixels_28"].repeat(8, 2).repeat(8, 3))
    )
    close(patches[:, ::16], reference["patch_features_every16"])
    close(model.query(patches), reference["image_tokens"])
    close(model.query(patches, text), reference["multimodal_tokens"])
    close(model.read(text), reference["text_cls"])
