import pytest
import torch

from psg_blip.modeling.backbone import build_psg_backbone
from tests.helpers import config, stir
from tests.modeling.backbone.test_swin import SWIN

RESNET = "MODEL.BACKBONE.NAME build_resnet_backbone MODEL.RESNETS.WIDTH_PER_GROUP 4"
BACKBONES = {
    "small": [],
    "swin": SWIN,
    "resnet": [*RESNET.split(), "MODEL.RESNETS.RES2_OUT_CHANNELS", 16],
    "timm's resnet": ["MODEL.TIMM.NAME", "test_resnet", "MODEL.TIMM.WEIGHTS", ""],
    "timm's vit": ["MODEL.TIMM.NAME", "test_vit", "MODEL.TIMM.WEIGHTS", ""],
}


def gradients_and_saved_values(options, checkpointing):
    """The second counts the activations that are kept for the backward pass."""
    torch.manual_seed(0)
    cfg = config(*options, "MODEL.GRADIENT_CHECKPOINTING", checkpointing)
    backbone = stir(build_psg_backbone(cfg)).train()
    sizes = []

    def count(tensor):
        sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        features = backbone(torch.randn(4, 3, 64, 96))
    sum(level.square().mean() for level in features.values()).backward()
    return {name: parameter.grad for name, parameter in backbone.named_parameters()}, sum(sizes)


@pytest.mark.parametrize("name", BACKBONES)
def test_checkpointing_keeps_less_and_gives_the_same_gradients(name):
    plain, plain_size = gradients_and_saved_values(BACKBONES[name], False)
    checkpointed, size = gradients_and_saved_values(BACKBONES[name], True)
    torch.testing.assert_close(checkpointed, plain, atol=0, rtol=0)
    assert size < 0.75 * plain_size
