"""The config keys of the backbones."""

from detectron2.config import CfgNode

from psg_blip.config import (
    DETECTRON2,
    NON_NEGATIVE,
    UNDER_ONE,
    Condition,
    Key,
    Keys,
    OnResume,
    Stage,
    choices,
    differs,
    either,
    equals,
    is_empty,
    is_set,
    only_if,
)

_TIMM = is_set("MODEL.TIMM.NAME")
_NO_TIMM = is_empty("MODEL.TIMM.NAME")
_SMALL = equals("MODEL.BACKBONE.NAME", "SmallBackbone")
_NOT_SMALL = differs("MODEL.BACKBONE.NAME", "SmallBackbone")
_SWIN = equals("MODEL.BACKBONE.NAME", "SwinBackbone")
_RESNET = Condition("a ResNet backbone", lambda cfg: not (_SMALL.holds(cfg) or _SWIN.holds(cfg)))
_FPN = Condition("an FPN backbone", lambda cfg: "fpn" in cfg.MODEL.BACKBONE.NAME.lower())
_DEFORMABLE = Condition(
    "DEFORM_ON_PER_STAGE", lambda cfg: any(cfg.MODEL.RESNETS.DEFORM_ON_PER_STAGE)
)
_TRAINED_BACKBONE = Condition(
    "a backbone that is not frozen",
    lambda cfg: cfg.MODEL.BACKBONE.FREEZE_AT < 5 or (_SMALL.holds(cfg) and _NO_TIMM.holds(cfg)),
)


def _check_small_widths(name: str, cfg: CfgNode) -> str:
    first, *others = cfg.MODEL.SMALL_BACKBONE.WIDTHS
    if first % 8 or any(width % 4 for width in others):
        return f"{name} must be multiples of 4, and the first a multiple of 8"
    return ""


def _check_swin_heads(name: str, cfg: CfgNode) -> str:
    for stage, num_heads in enumerate(cfg.MODEL.SWIN.NUM_HEADS):
        width = cfg.MODEL.SWIN.EMBED_DIM * 2**stage
        if width % num_heads:
            return f"{name}: {num_heads} heads do not divide the {width} channels of their stage"
    return ""


_RESNET_KEYS: Keys = {
    "MODEL.RESNETS": Key(DETECTRON2, "The other keys of detectron2's ResNet."),
    "MODEL.RESNETS.DEPTH": Key(
        DETECTRON2, "The ResNet's depth.", valid=choices(18, 34, 50, 101, 152)
    ),
    "MODEL.RESNETS.NORM": Key(
        DETECTRON2,
        "The ResNet's normalisation.",
        valid=choices("FrozenBN", "BN", "SyncBN", "GN", "nnSyncBN", "naiveSyncBN", "LN", ""),
    ),
    "MODEL.RESNETS.RES5_DILATION": Key(
        DETECTRON2, "The dilation of its last stage.", valid=choices(1, 2)
    ),
    "MODEL.RESNETS.DEFORM_ON_PER_STAGE": Key(
        DETECTRON2, "Which of its stages have deformable convolutions.", length=4
    ),
    "MODEL.RESNETS.DEFORM_MODULATED": Key(
        DETECTRON2, "Whether those convolutions are modulated.", needs=[_DEFORMABLE]
    ),
    "MODEL.RESNETS.DEFORM_NUM_GROUPS": Key(
        DETECTRON2, "The number of their groups.", needs=[_DEFORMABLE]
    ),
}

_SWIN_KEYS: Keys = {
    "MODEL.SWIN.EMBED_DIM": Key(96, "The channels of Swin's first stage."),
    "MODEL.SWIN.DEPTHS": Key([2, 2, 6, 2], "The number of blocks in each stage.", length=4),
    "MODEL.SWIN.NUM_HEADS": Key(
        [3, 6, 12, 24], "The attention heads in each stage.", length=4, check=_check_swin_heads
    ),
    "MODEL.SWIN.WINDOW_SIZE": Key(7, "The side of an attention window."),
    "MODEL.SWIN.DROP_PATH_RATE": Key(
        0.3, "The rate of stochastic depth in the last block.", Stage.TRAINING, valid=UNDER_ONE
    ),
}

# For a backbone from detectron2's registry. One of timm's brings its own shape and statistics.
_REGISTERED_BACKBONE_KEYS: Keys = {
    "MODEL.BACKBONE.NAME": Key(DETECTRON2, "A name in detectron2's registry of backbones."),
    "MODEL.PIXEL_MEAN": Key(
        DETECTRON2, "The mean of red, green and blue, from 0 to 255.", valid=NON_NEGATIVE, length=3
    ),
    "MODEL.PIXEL_STD": Key(DETECTRON2, "Their standard deviations.", length=3),
    "MODEL.SMALL_BACKBONE.WIDTHS": Key(
        [32, 64, 96, 128],
        "The channels of the small backbone's four stages.",
        length=4,
        check=_check_small_widths,
        needs=[_SMALL],
    ),
    **only_if(_RESNET, _RESNET_KEYS),
    **only_if(_SWIN, _SWIN_KEYS),
    "MODEL.FPN": Key(DETECTRON2, "The keys of detectron2's FPN.", needs=[_FPN]),
}

BACKBONE_TRAINING_KEYS: Keys = {
    "MODEL.BACKBONE.FREEZE_AT": Key(
        DETECTRON2,
        "How many of the backbone's stages are frozen. The stem is the first.",
        Stage.TRAINING,
        valid=choices(0, 1, 2, 3, 4, 5),
        needs=[either(_TIMM, _NOT_SMALL)],
    ),
    "SOLVER.BACKBONE_MULTIPLIER": Key(
        0.1,
        "The backbone's learning rate, as a share of SOLVER.BASE_LR.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        needs=[_TRAINED_BACKBONE],
    ),
}

BACKBONE_KEYS: Keys = {
    "INPUT.FORMAT": Key(DETECTRON2, "The order of the colours.", valid=choices("RGB")),
    "MODEL.TIMM.NAME": Key("", "A model of timm's, which takes the place of MODEL.BACKBONE.NAME."),
    "MODEL.TIMM.WEIGHTS": Key(
        "pretrained",
        "`pretrained`, a file, or empty for random weights.",
        Stage.TRAINING,
        needs=[_TIMM],
        on_resume=OnResume.MOVED_FILE,
    ),
    **only_if(_NO_TIMM, _REGISTERED_BACKBONE_KEYS),
    **BACKBONE_TRAINING_KEYS,
    "MODEL.GRADIENT_CHECKPOINTING": Key(
        False,
        "Whether the backward pass computes activations again. It saves memory and costs time.",
        Stage.TRAINING,
        on_resume=OnResume.FREE,
    ),
}
