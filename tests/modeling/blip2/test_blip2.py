import numpy as np
import PIL.Image
import pytest
import safetensors.torch
import torch
import transformers
from transformers import Blip2Config, Blip2ForImageTextRetrieval

from psg_blip import Predictor, PsgError, SceneGraph, Vocabulary
from psg_blip.checkpoint import save_checkpoint
from psg_blip.config import BLIP2_URL
from psg_blip.modeling.blip2.tokenizer import BERT, clean_caption, load_tokenizer, tokenizer_source
from psg_blip.modeling.blip2.weights import build_blip2, is_public
from psg_blip.modeling.catq.text_guidance import TextGuidance, sentences
from tests.helpers import config, graph_of, small_model, stir, stored, strips

SMALL = {
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def hugging_face_config(text):
    return Blip2Config(
        vision_config=SMALL | {"hidden_size": 16, "image_size": 28, "patch_size": 7},
        qformer_config=SMALL | {"vocab_size": 30523, "use_qformer_text_input": text},
        text_config={
            "model_type": "opt",
            "hidden_size": 8,
            "ffn_dim": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
        },
        num_query_tokens=5,
    )


@pytest.fixture
def theirs(tmp_path):
    model = stir(Blip2ForImageTextRetrieval(hugging_face_config(True))).eval()
    model.save_pretrained(tmp_path / "blip2")
    return model


def load(folder, needs_text=True):
    return build_blip2(config("MODEL.BLIP2.WEIGHTS", folder).MODEL.BLIP2, needs_text)


@torch.no_grad()
def test_hugging_face_folder_matches_transformers(theirs, tmp_path):
    ours, pixels, text = (
        load(tmp_path / "blip2"),
        torch.randn(2, 3, 28, 28),
        torch.tensor([[5, 6, 7, 8], [5, 9, 0, 0]]),
    )
    patches, mask = ours.patch_features(pixels), (text != 0).long()
    together = theirs(pixels, text, mask, use_image_text_matching_head=True)
    apart = theirs(pixels, text, mask)
    torch.testing.assert_close(
        ours.query(patches, text), together.text_model_output.last_hidden_state[:, :5]
    )
    torch.testing.assert_close(ours.read(text), apart.text_model_output.last_hidden_state[:, 0])
    projected = torch.nn.functional.normalize(theirs.vision_projection(ours.query(patches)), dim=-1)
    torch.testing.assert_close(projected, apart.image_embeds)


def test_a_missing_tensor_is_an_error(theirs, tmp_path):
    file = tmp_path / "blip2/model.safetensors"
    state = safetensors.torch.load(file.read_bytes())
    del state["qformer.layernorm.bias"]
    safetensors.torch.save_file(state, file, {"format": "pt"})
    with pytest.raises(PsgError, match="lacks qformer.layernorm.bias"):
        load(tmp_path / "blip2")


def test_a_checkpoint_without_text_weights_serves_only_without_guidance(tmp_path):
    theirs = stir(transformers.Blip2ForConditionalGeneration(hugging_face_config(False)))
    theirs.save_pretrained(tmp_path)
    with pytest.raises(PsgError, match="text weights"):
        load(tmp_path)
    assert torch.equal(load(tmp_path, needs_text=False).query_tokens, theirs.query_tokens)


def test_a_local_blip2_travels_in_the_checkpoint(theirs, tmp_path):
    cfg, model = small_model("MODEL.BLIP2.WEIGHTS", tmp_path / "blip2")
    save_checkpoint(tmp_path / "model.pth", model, cfg)
    (tmp_path / "blip2").rename(tmp_path / "gone")
    assert torch.equal(
        Predictor(tmp_path / "model.pth", "cpu").model.blip2.query_tokens, theirs.query_tokens
    )
    assert stored(tmp_path / "model.pth")["blip2_left_out"] is None


def test_a_blip2_from_the_hub_is_left_out_and_fetched_again(theirs, tmp_path, monkeypatch):
    # A made-up repository in the hub's cache stands in for the hub.
    repository = tmp_path / "hub/models--tests--blip2"
    (repository / "snapshots").mkdir(parents=True)
    (tmp_path / "blip2").rename(repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    cfg, model = small_model("MODEL.BLIP2.WEIGHTS", "tests/blip2")
    save_checkpoint(tmp_path / "model.pth", model, cfg)
    content = stored(tmp_path / "model.pth")
    assert content["blip2_left_out"] == "tests/blip2" and not any(
        key.startswith("blip2.") for key in content["model"]
    )
    assert torch.equal(
        Predictor(tmp_path / "model.pth", "cpu").model.blip2.query_tokens, theirs.query_tokens
    )


@pytest.mark.parametrize(
    ("weights", "vit", "public"),
    [
        (BLIP2_URL, "", True),
        ("Salesforce/blip2-itm-vit-g", "", True),
        (BLIP2_URL, "mine/clip_vit_L.pth", False),
        ("http://127.0.0.1/blip2.pth", "", False),
        ("mine/blip2.pth", "", False),
        ("/no/such/folder", "", False),
        ("", "", False),
    ],
)
def test_which_sources_are_public(weights, vit, public):
    assert (
        is_public(
            config("MODEL.BLIP2.WEIGHTS", weights, "MODEL.BLIP2.VIT_WEIGHTS", vit).MODEL.BLIP2
        )
        == public
    )


def test_preprocessing_matches_pil():
    blip2 = small_model()[1].blip2
    photo = np.random.randint(64, 192, (70, 110, 3), np.uint8)
    resized = np.asarray(PIL.Image.fromarray(photo).resize((32, 32), PIL.Image.BICUBIC)) / 255
    expected = (
        resized - transformers.image_utils.OPENAI_CLIP_MEAN
    ) / transformers.image_utils.OPENAI_CLIP_STD
    ours = blip2.preprocess([torch.from_numpy(photo).permute(2, 0, 1)])[0].permute(1, 2, 0)
    np.testing.assert_allclose(ours, expected, atol=0.02)  # PIL rounds to whole levels, twice


def test_sentences():
    words = Vocabulary(
        ("person",), ("sky-other-merged", "door-stuff", "wall-brick"), ("over", "looking at")
    )
    graph = SceneGraph(words, [0, 1, 2, 3], None, [(1, 3, 0), (0, 2, 1), (1, 3, 0)])
    assert sentences(graph) == [
        "The sky is over the wall-brick",
        "The person is looking at the door",
    ]


def test_captions_are_cleaned_as_lavis_cleans_them():
    assert clean_caption('The Cat (old) is on: the T-shirt.  The "dog", too!') == (
        "the cat old is on the t-shirt the dog , too"
    )


def test_berts_tokenizer_and_its_512_positions():
    assert tokenizer_source(config(file="catq_plus_R50.yaml").MODEL.BLIP2) == BERT
    assert load_tokenizer(BERT, 30523)("The cat is on the dog") == [
        101,
        1996,
        4937,
        2003,
        2006,
        1996,
        3899,
        102,
    ]
    with pytest.raises(PsgError, match="not that of this BLIP-2"):
        load_tokenizer(BERT, 1024)

    blip2 = small_model("MODEL.BLIP2.QFORMER.vocab_size", 30523)[1].blip2
    guidance = TextGuidance(blip2, with_image=True, weight=1, tokenizer=BERT)
    words = Vocabulary(("cat", "dog"), (), tuple(f"predicate number {i} of" for i in range(100)))
    graph = SceneGraph(words, [0, 1], None, [(0, 1, p) for p in range(100)])
    ids = guidance.token_ids([". ".join(sentences(graph))])
    assert ids.shape == (1, 512) and ids[0, -1] == 102
    assert guidance.targets(torch.randn(1, 17, 32), [graph]).isfinite().all()


@pytest.mark.parametrize("with_image", [True, False])
def test_guidance_against_a_loop(with_image):
    blip2 = stir(small_model()[1].blip2.requires_grad_(True)).requires_grad_(False)
    guidance, masks = (
        TextGuidance(blip2, with_image=with_image, weight=15, tokenizer=""),
        strips((0, 5), (5, 9)),
    )
    graphs = [
        graph_of([0, 2], masks, edges)
        for edges in ([(0, 1, 0)], [], [(0, 1, 1), (1, 0, 2), (1, 1, 0)])
    ]
    patches, lifted, expected = torch.randn(3, 17, 32), torch.randn(3, 6, 32), 0
    for b in (0, 2):
        texts = sentences(graphs[b])
        if with_image:
            targets = blip2.query(patches[b : b + 1], guidance.token_ids([". ".join(texts)]))[0]
        else:
            targets = [blip2.read(guidance.token_ids([text]))[0] for text in texts]
        for query in lifted[b]:
            nearest = targets[
                int(np.argmax([torch.cosine_similarity(query, target, 0) for target in targets]))
            ]
            expected += 15 * (query - nearest).abs().mean() / 6
    torch.testing.assert_close(guidance(lifted, patches, graphs), expected)
