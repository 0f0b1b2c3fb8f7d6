import pytest
import torch
import torch.nn.functional as F
from torch import nn

from psg_blip import PsgError
from psg_blip.layers import stacked
from psg_blip.modeling import SOAG_REGISTRY
from psg_blip.modeling.catq.context_fusion import Context, ContextFusionLayer, TripletAttention
from psg_blip.modeling.catq.relation_visual_decoder import RelationVisualDecoder
from tests.helpers import small_model, stir


def test_stacked_attention_is_three_of_pytorchs():
    ours, x, keys = (
        stir(stacked.Attention(3, 8, 2)),
        torch.randn(3, 2, 5, 8),
        torch.randn(3, 2, 7, 8),
    )
    attn_mask = torch.rand(3, 2, 5, 7) < 0.6
    attn_mask[..., 0] = True
    for t in range(3):
        theirs, projections = (
            nn.MultiheadAttention(8, 2, batch_first=True),
            (ours.query, ours.key, ours.value),
        )
        theirs.in_proj_weight.data = torch.cat([projection.weight[t] for projection in projections])
        theirs.in_proj_bias.data = torch.cat([projection.bias[t] for projection in projections])
        theirs.out_proj.weight.data, theirs.out_proj.bias.data = (
            ours.out.weight[t],
            ours.out.bias[t],
        )
        expected = theirs(x[t], keys[t], -keys[t], attn_mask=~attn_mask[t].repeat_interleave(2, 0))[
            0
        ]
        torch.testing.assert_close(ours(x, keys, -keys, attn_mask)[t], expected)


def test_triplet_attention_runs_among_the_three_queries():
    q, k, v = torch.randn(3, 3, 2, 5, 8)
    split = [x.unflatten(-1, (2, 4)).movedim(0, -2) for x in (q, k, v)]
    expected = F.scaled_dot_product_attention(*split).movedim(-2, 0).flatten(-2)
    torch.testing.assert_close(TripletAttention(3, 8, 2).attend(q, k, v, None), expected)


def test_fusion_starts_as_the_identity_and_learns_to_mix_streams_and_queries():
    fusion, x = ContextFusionLayer(8, 2, 16), torch.randn(3, 2, 5, 8, requires_grad=True)
    assert torch.equal(fusion(x), x)
    reach = torch.autograd.grad(stir(fusion)(x)[2, 0, 0, 0], x)[0].abs().sum(-1)
    assert (reach[:, 0] > 0).all() and (reach[:, 1] == 0).all()


@pytest.mark.parametrize("soag", [True, False])
def test_attention_masks(soag):
    decoder = small_model("MODEL.CATQ.SOAG", soag, "MODEL.DECODER.SLOTS", 3)[1].decoder
    subjects, objects = (
        [[1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
        [[0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]],
    )
    decoder.mask_head.forward = lambda _: torch.tensor([subjects, objects])[:, None] - 0.5
    masks = (
        decoder.attention_masks(decoder.queries[:, None], torch.eye(4).view(1, 4, 2, 2))[:, 0]
        .int()
        .tolist()
    )
    everywhere = [1, 1, 1, 1]
    assert masks[0] == [[1, 0, 0, 0], everywhere, everywhere]
    assert masks[1] == [[0, 0, 1, 0], [0, 1, 0, 0], everywhere]
    assert masks[2] == ([[1, 0, 1, 0], [0, 1, 0, 0], everywhere] if soag else [everywhere] * 3)


@pytest.mark.parametrize(
    ("prompt", "read"), [("relation", [0, 0, 1]), ("mean", [1, 1, 0]), ("concat", [1, 1, 0])]
)
def test_each_prompt_reads_its_own_streams(prompt, read):
    decoder = RelationVisualDecoder(
        prompt=prompt,
        guided=True,
        dim=8,
        width=12,
        num_heads=2,
        num_layers=1,
        classifier=lambda: torch.nn.Linear(12, 4),
    )
    context, tokens = (
        torch.randn(3, 1, 5, 8, requires_grad=True),
        torch.randn(1, 6, 12, requires_grad=True),
    )
    output = decoder(Context(*context), tokens)
    streams, image = torch.autograd.grad(output.sum(), (context, tokens))
    assert streams.flatten(1).any(1).tolist() == read and image.any()
    assert torch.allclose(decoder(Context(*context[[1, 0, 2]]), tokens), output) == (
        prompt != "concat"
    )


def test_a_soag_with_weights_that_could_never_learn_is_refused(monkeypatch):
    monkeypatch.setitem(SOAG_REGISTRY._obj_map, "Learned", lambda cfg: nn.Linear(2, 2))
    with pytest.raises(PsgError, match="Learned has parameters to train"):
        small_model("MODEL.SOAG.NAME", "Learned")
