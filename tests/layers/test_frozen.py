import copy

import pytest
import torch
from torch import nn
from transformers import Dinov2Config, Dinov2Model

from psg_blip.layers.attention import attention
from psg_blip.layers.frozen import Rowwise, fold_batch_norms, freeze


@pytest.mark.parametrize(("queries", "keys"), [(5, 7), (1100, 1000)])
def test_attention_in_blocks_is_plain_attention(queries, keys):
    q, k, v = (torch.randn(1, 2, count, 16).bfloat16() for count in (queries, keys, keys))
    expected = (q.double() @ k.double().mT / 4).softmax(-1) @ v.double()
    torch.testing.assert_close(attention(q, k, v).double(), expected, atol=0.03, rtol=0)


def test_rows_in_blocks_give_the_same_tokens():
    mlp = nn.Sequential(nn.Linear(4, 9), nn.GELU(), nn.Linear(9, 4))
    tokens = torch.randn(2, 50, 60, 4)
    torch.testing.assert_close(Rowwise(mlp)(tokens), mlp(tokens))


def test_folded_batch_norm():
    plain = nn.Sequential(nn.Conv2d(3, 5, 3, bias=False), nn.BatchNorm2d(5), nn.ReLU()).eval()
    for tensor in (plain[1].running_mean, plain[1].running_var, plain[1].weight, plain[1].bias):
        tensor.data.uniform_(0.5, 2)
    folded = copy.deepcopy(plain)
    fold_batch_norms(folded)
    image = torch.randn(1, 3, 8, 8)
    assert isinstance(folded[1], nn.Identity)
    torch.testing.assert_close(folded(image), plain(image))


def test_a_frozen_model_gives_the_plain_models_features():
    config = Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2)
    model = Dinov2Model(config).eval()
    image = torch.randn(1, 3, 224, 224)
    expected = model(image).last_hidden_state
    frozen = freeze(model, torch.device("cpu"), torch.float32)
    torch.testing.assert_close(frozen(image).last_hidden_state, expected, atol=1e-4, rtol=0)
