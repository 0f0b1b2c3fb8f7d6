import pytest
import timm
import torch

from psg_blip import Predictor, PsgError
from psg_blip.checkpoint import Weights, save_checkpoint
from tests.helpers import labelled_model, samples, small_model


def named(name, *more):
    return (
        "MODEL.TIMM.NAME",
        name,
        "MODEL.TIMM.WEIGHTS",
        "",
        "MODEL.META_ARCHITECTURE",
        "Mask2Former",
        *more,
    )


@pytest.mark.parametrize(
    "name", ["test_efficientnet", "test_vit", "swin_tiny_patch4_window7_224", "levit_128s"]
)
def test_any_kind_of_model_trains_at_any_size(split, name):
    cfg, model = labelled_model(split, *named(name, "INPUT.MIN_SIZE_TRAIN", [96]))
    features = model.features([torch.zeros(3, 50, 90)])
    for key, shape in model.backbone.output_shape().items():
        assert features[key].shape == (1, shape.channels, 64 // shape.stride, 96 // shape.stride)
    before = [buffer.clone() for buffer in model.backbone.buffers()]
    sum(model.train()(samples(cfg, split.records[:1])).values()).backward()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)
    assert all(map(torch.equal, before, model.backbone.buffers()))


def test_pretrained_features_are_timms_own_under_any_normalisation():
    _, model = small_model(
        "MODEL.TIMM.NAME",
        "resnet18.a1_in1k",
        "MODEL.PIXEL_STD",
        [1.0] * 3,
        "MODEL.BACKBONE.FREEZE_AT",
        3,
    )
    image = torch.randint(256, (3, 64, 96))
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    mean, std = (torch.tensor(theirs.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = theirs.forward_features((image / 255 - mean)[None] / std)
    torch.testing.assert_close(model.features([image])["res5"], expected, atol=1e-3, rtol=0)
    trained = {
        name.split(".")[0] for name, p in model.backbone.net.named_parameters() if p.requires_grad
    }
    assert trained == {"layer3", "layer4"}


def test_a_checkpoint_holds_its_backbone_and_gives_another_its_decoders(tmp_path):
    torch.save(timm.create_model("test_resnet").state_dict(), file := tmp_path / "resnet.pth")
    cfg, source = small_model(*named("test_resnet", "MODEL.TIMM.WEIGHTS", file))
    assert torch.equal(source.backbone.net.bn1.weight, torch.load(file)["bn1.weight"])
    save_checkpoint(tmp_path / "a.pth", source, cfg)
    file.unlink()
    torch.testing.assert_close(
        Predictor(tmp_path / "a.pth", "cpu").model.state_dict(), source.state_dict()
    )
    cfg, model = small_model(*named("test_efficientnet"))
    Weights(str(tmp_path / "a.pth")).initialise(model, cfg)
    torch.testing.assert_close(model.decoder.state_dict(), source.decoder.state_dict())


@pytest.mark.parametrize("name", ["resnet19", "local-dir:somewhere", "resnet18.no_such_tag"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(PsgError, match=name):
        small_model(*named(name))
