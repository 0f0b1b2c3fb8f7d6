"""When each config key has an effect. A key that is not in the table has none.

So a new key is refused until it is given a row, and no setting is ever silently ignored.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from detectron2.config import CfgNode

from psg_blip.config import is_foreign_model, model_kinds
from psg_blip.modeling.blip2.weights import is_lavis
from psg_blip.utils.errors import PsgError

from .layers import COMMAND_LINE, OWN_DATASETS, Layer, assign, default_config, flatten


class Stage(Enum):
    RUN = auto()  # what a run reads, and where it works
    MODEL = auto()  # the architecture, which a checkpoint gives
    TRAINING = auto()
    INFERENCE = auto()


@dataclass(frozen=True)
class When:
    """A condition on the config. `needs` completes the words "it needs"."""

    needs: str
    holds: Callable[[CfgNode], object]


def model(*kinds: str, called: str = "") -> When:
    """The model is of one of these classes, or of a subclass."""
    return When(called or f"a {' or '.join(kinds)} model", lambda c: model_kinds(c) & set(kinds))


def either(*conditions: When) -> When:
    needs = ", or ".join(condition.needs for condition in conditions)
    return When(needs, lambda c: any(condition.holds(c) for condition in conditions))


def both(first: When, second: When) -> When:
    return When(f"{first.needs} with {second.needs}", lambda c: first.holds(c) and second.holds(c))


CATQ = model("CATQ")
CRF = model("CRF", "Mask2FormerCRF")
CONTEXT_CRF = model("ContextCRF")
MASKS = model("MaskModel", called="a model that finds masks")
BACKBONE = model("ImageModel", called="a model with a backbone")
PHOTOS = model("MaskModel", "CRF", "MLGCN", called="a model that trains on whole photos")
GRAPH_STAGE = model("SGTExpansion", "SGTLayout")
CROP_STAGE = model("SGTLayout", "SGTImage")
IMAGE_STAGE = model("SGTImage")

TIMM = When("a MODEL.TIMM.NAME", lambda c: c.MODEL.TIMM.NAME)
NO_TIMM = When("no MODEL.TIMM.NAME", lambda c: not c.MODEL.TIMM.NAME)
SMALL = When("the SmallBackbone", lambda c: c.MODEL.BACKBONE.NAME == "SmallBackbone")
NOT_SMALL = When("another backbone than SmallBackbone", lambda c: not SMALL.holds(c))
FPN = When("an FPN backbone", lambda c: "fpn" in c.MODEL.BACKBONE.NAME.lower())
DEFORMABLE = When("DEFORM_ON_PER_STAGE", lambda c: any(c.MODEL.RESNETS.DEFORM_ON_PER_STAGE))
GROUNDED = both(CATQ, When("MODEL.CATQ.GROUNDED", lambda c: c.MODEL.CATQ.GROUNDED))
SEGMENTS = either(model("Mask2Former"), GROUNDED)
UNFROZEN = When(
    "a segmenter that is not frozen",
    lambda c: not (CRF.holds(c) and c.MODEL.CRF.FREEZE_SEGMENTER),
)
TRAINED_BACKBONE = When(
    "a backbone that is not frozen",
    lambda c: c.MODEL.BACKBONE.FREEZE_AT < 5 or (SMALL.holds(c) and NO_TIMM.holds(c)),
)
BLIP2 = both(CATQ, When("MODEL.BLIP2.ENABLED", lambda c: c.MODEL.BLIP2.ENABLED))
LAVIS = When("LAVIS's file as MODEL.BLIP2.WEIGHTS", lambda c: is_lavis(c.MODEL.BLIP2.WEIGHTS))
OWN_SHAPE = either(LAVIS, When("a random BLIP-2", lambda c: not c.MODEL.BLIP2.WEIGHTS))
NOT_CLIP = When(
    "another vision model than CLIP's",
    lambda c: c.MODEL.BLIP2.VISION.model_type != "clip_vision_model",
)
GUIDED = When("a MODEL.CATQ.GUIDANCE", lambda c: c.MODEL.CATQ.GUIDANCE != "none")
PRETRAINED = When("MODEL.WEIGHTS", lambda c: c.MODEL.WEIGHTS)
SOFTMAX = model("CATQ", "CRF", "Mask2FormerCRF")
SEESAW = When("MODEL.LOSS.SEESAW.ENABLED", lambda c: c.MODEL.LOSS.SEESAW.ENABLED)
CLASSIFIER = model("CATQ", "CRF", "Mask2FormerCRF", "MLGCN")
GCN = both(CLASSIFIER, When("MODEL.GCN.ENABLED", lambda c: c.MODEL.GCN.ENABLED))
LABELS = either(
    model("CRF", "Mask2FormerCRF", "ContextCRF", "SGTExpansion", "SGTLayout", "SGTImage"), GCN
)
UNKNOWN_CLASSES = either(
    model("Mask2FormerCRF"), When("MODEL.CRF.MODE sgcls", lambda c: c.MODEL.CRF.MODE != "predcls")
)
CROPPING = When("INPUT.CROP.ENABLED", lambda c: c.INPUT.CROP.ENABLED)
OWN_DATA = When(
    "own_train or own_test among the DATASETS",
    lambda c: {*c.DATASETS.TRAIN, *c.DATASETS.TEST} & set(OWN_DATASETS.values()),
)
REPEATING = When(
    "DATALOADER.SAMPLER_TRAIN RepeatFactorTrainingSampler",
    lambda c: c.DATALOADER.SAMPLER_TRAIN == "RepeatFactorTrainingSampler",
)
STEPWISE = When("WarmupMultiStepLR", lambda c: c.SOLVER.LR_SCHEDULER_NAME == "WarmupMultiStepLR")
WARMUP = When("SOLVER.WARMUP_ITERS", lambda c: c.SOLVER.WARMUP_ITERS)
CLIPPING = When("SOLVER.CLIP_GRADIENTS.ENABLED", lambda c: c.SOLVER.CLIP_GRADIENTS.ENABLED)
GPU = When("a GPU", lambda c: c.MODEL.DEVICE != "cpu")

# A row is for a key or for a whole section; the longest match counts. All its conditions must hold.
EFFECTS: dict[Stage, dict[str, tuple[When, ...]]] = {
    Stage.RUN: {
        "VERSION": (),
        "OUTPUT_DIR": (),
        "CUDNN_BENCHMARK": (GPU,),
        "MODEL.DEVICE": (),
        "MODEL.WEIGHTS": (),
        "DATALOADER.NUM_WORKERS": (),
        "DATASETS.TRAIN": (),
        "DATASETS.TEST": (),
        "DATASETS.VAL_PHOTOS": (),
        "DATASETS.FIRST_IMAGES": (),
        "DATASETS.HELD_OUT_CLASSES": (),
        "DATASETS.DEMO_ROOT": (),
        "DATASETS.ANNOTATIONS": (OWN_DATA,),
        "DATASETS.IMAGE_ROOT": (OWN_DATA,),
        "TEST.MODE": (),
    },
    Stage.MODEL: {
        "MODEL.META_ARCHITECTURE": (),
        "MODEL.VOCABULARY": (),
        "INPUT.FORMAT": (BACKBONE,),
        "MODEL.PIXEL_MEAN": (BACKBONE, NO_TIMM),
        "MODEL.PIXEL_STD": (BACKBONE, NO_TIMM),
        "MODEL.TIMM.NAME": (BACKBONE,),
        "MODEL.BACKBONE.NAME": (BACKBONE, NO_TIMM),
        "MODEL.SMALL_BACKBONE": (BACKBONE, NO_TIMM, SMALL),
        "MODEL.RESNETS": (BACKBONE, NO_TIMM, NOT_SMALL),
        "MODEL.RESNETS.DEFORM_MODULATED": (BACKBONE, NO_TIMM, NOT_SMALL, DEFORMABLE),
        "MODEL.RESNETS.DEFORM_NUM_GROUPS": (BACKBONE, NO_TIMM, NOT_SMALL, DEFORMABLE),
        "MODEL.FPN": (BACKBONE, NO_TIMM, FPN),
        "MODEL.DIM": (MASKS,),
        "MODEL.PIXEL_DECODER": (MASKS,),
        "MODEL.DECODER": (MASKS,),
        "MODEL.RELATION_HEAD": (CATQ,),
        "MODEL.CONTEXT_FUSION": (CATQ,),
        "MODEL.SOAG": (CATQ,),
        "MODEL.MATCHER": (MASKS,),
        "MODEL.PREDICATE_LOSS": (SOFTMAX,),
        "MODEL.CATQ.GROUNDED": (CATQ,),
        "MODEL.CATQ.SOAG": (CATQ,),
        "MODEL.CATQ.FUSION_LAYERS": (CATQ,),
        "MODEL.CATQ.VISUAL_LAYERS": (BLIP2,),
        "MODEL.CATQ.PROMPT": (BLIP2,),
        "MODEL.CATQ.GUIDANCE": (BLIP2,),
        "MODEL.BLIP2.ENABLED": (CATQ,),
        "MODEL.BLIP2.WEIGHTS": (BLIP2,),
        "MODEL.BLIP2.VIT_WEIGHTS": (BLIP2, LAVIS),
        "MODEL.BLIP2.TOKENS": (BLIP2, OWN_SHAPE),
        "MODEL.BLIP2.VISION": (BLIP2, OWN_SHAPE),
        "MODEL.BLIP2.VISION.qkv_bias": (BLIP2, OWN_SHAPE, NOT_CLIP),
        "MODEL.BLIP2.QFORMER": (BLIP2, OWN_SHAPE),
        "MODEL.LOSS.SEESAW.ENABLED": (SOFTMAX,),
        "MODEL.LABELS.WIDTH": (LABELS,),
        "MODEL.CRF.RANK": (CRF,),
        "MODEL.CRF.HIDDEN": (CRF,),
        "MODEL.CRF.ROUNDS": (CRF, UNKNOWN_CLASSES),
        "MODEL.CRF.MODE": (model("CRF"),),
        "MODEL.CONTEXT_CRF.DIM": (CONTEXT_CRF,),
        "MODEL.CONTEXT_CRF.RANK": (CONTEXT_CRF,),
        "MODEL.CONTEXT_CRF.ROUNDS": (CONTEXT_CRF,),
        "MODEL.CONTEXT_CRF.MEMBERS": (CONTEXT_CRF,),
        "MODEL.CONTEXT_CRF.APPEARANCE": (CONTEXT_CRF,),
        "MODEL.GCN.ENABLED": (CLASSIFIER,),
        "MODEL.GCN.HIDDEN": (GCN,),
        "MODEL.GCN.TAGS": (model("MLGCN"),),
        "MODEL.SGT.DIM": (either(GRAPH_STAGE, IMAGE_STAGE),),
        "MODEL.SGT.LAYERS": (GRAPH_STAGE,),
        "MODEL.SGT.EDGE_DIM": (GRAPH_STAGE,),
        "MODEL.SGT.EDGE_ATTENTION": (GRAPH_STAGE,),
        "MODEL.SGT.CONVERSES": (GRAPH_STAGE,),
        "MODEL.SGT.MOST_NODES": (GRAPH_STAGE,),
        "MODEL.SGT.IMAGE.WIDTHS": (IMAGE_STAGE,),
        "MODEL.SGT.IMAGE.LAYOUT_DIM": (IMAGE_STAGE,),
        "MODEL.SGT.IMAGE.DISCRIMINATOR_WIDTHS": (IMAGE_STAGE,),
    },
    Stage.TRAINING: {
        "SEED": (),
        "MODEL.TIMM.WEIGHTS": (BACKBONE, TIMM),
        "MODEL.BACKBONE.FREEZE_AT": (BACKBONE, UNFROZEN, either(TIMM, NOT_SMALL)),
        "MODEL.CATQ.PANOPTIC_WEIGHT": (GROUNDED,),
        "MODEL.CATQ.SHIFT_OBJECT_SLOTS": (CATQ, PRETRAINED),
        "MODEL.CATQ.GUIDANCE_WEIGHT": (BLIP2, GUIDED),
        "MODEL.BLIP2.TOKENIZER": (BLIP2, GUIDED),
        "MODEL.LOSS.CLASS_WEIGHT": (MASKS, UNFROZEN),
        "MODEL.LOSS.BCE_WEIGHT": (MASKS, UNFROZEN),
        "MODEL.LOSS.DICE_WEIGHT": (MASKS, UNFROZEN),
        "MODEL.LOSS.POINTS": (MASKS, UNFROZEN),
        "MODEL.LOSS.UNCERTAIN_SHARE": (MASKS, UNFROZEN),
        "MODEL.LOSS.OVERSAMPLE": (MASKS, UNFROZEN),
        "MODEL.LOSS.NO_OBJECT_WEIGHT": (SEGMENTS, UNFROZEN),
        "MODEL.LOSS.PREDICATE_WEIGHT": (CATQ,),
        "MODEL.LOSS.NO_RELATION_WEIGHT": (CATQ,),
        "MODEL.LOSS.SEESAW": (SOFTMAX, SEESAW),
        "MODEL.LABELS.VECTORS": (LABELS,),
        "MODEL.CRF.FREEZE_SEGMENTER": (model("Mask2FormerCRF"),),
        "MODEL.CRF.NO_RELATION_WEIGHT": (CRF,),
        "MODEL.CRF.DROPOUT": (CRF,),
        "MODEL.CRF.BOX_NOISE": (CRF,),
        "MODEL.CONTEXT_CRF.DROPOUT": (CONTEXT_CRF,),
        "MODEL.CONTEXT_CRF.GUIDANCE_WEIGHT": (CONTEXT_CRF,),
        "MODEL.GCN.LINKS": (GCN,),
        "MODEL.GCN.THRESHOLD": (GCN,),
        "MODEL.GCN.NEIGHBOUR_SHARE": (GCN,),
        "MODEL.SGT.IMAGE.L1_WEIGHT": (IMAGE_STAGE,),
        "MODEL.SGT.IMAGE.ADVERSARIAL_WEIGHT": (IMAGE_STAGE,),
        "INPUT.MIN_SIZE_TRAIN": (PHOTOS,),
        "INPUT.MIN_SIZE_TRAIN_SAMPLING": (PHOTOS,),
        "INPUT.MAX_SIZE_TRAIN": (PHOTOS,),
        "INPUT.RANDOM_FLIP": (either(PHOTOS, CROP_STAGE, CONTEXT_CRF),),
        "INPUT.CROP.ENABLED": (PHOTOS,),
        "INPUT.CROP.SHORT_SIDES": (PHOTOS, CROPPING),
        "INPUT.CROP.SIDE_RANGE": (PHOTOS, CROPPING),
        "DATALOADER.SAMPLER_TRAIN": (),
        "DATALOADER.REPEAT_THRESHOLD": (REPEATING,),
        "SOLVER.EPOCHS": (),
        "SOLVER.MAX_ITER": (),
        "SOLVER.IMS_PER_BATCH": (),
        "SOLVER.IMS_PER_FORWARD": (),
        "SOLVER.BASE_LR": (),
        "SOLVER.BACKBONE_MULTIPLIER": (BACKBONE, UNFROZEN, TRAINED_BACKBONE),
        "SOLVER.BETAS": (),
        "SOLVER.WEIGHT_DECAY": (),
        "SOLVER.LR_SCHEDULER_NAME": (),
        "SOLVER.GAMMA": (STEPWISE,),
        "SOLVER.STEPS": (STEPWISE,),
        "SOLVER.DECAY_EPOCHS": (STEPWISE, When("no SOLVER.STEPS", lambda c: not c.SOLVER.STEPS)),
        "SOLVER.WARMUP_ITERS": (),
        "SOLVER.WARMUP_FACTOR": (WARMUP,),
        "SOLVER.WARMUP_METHOD": (WARMUP,),
        "SOLVER.CLIP_GRADIENTS.ENABLED": (),
        "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": (CLIPPING,),
        "SOLVER.AMP.ENABLED": (),
        "SOLVER.CHECKPOINT_PERIOD": (),
        "SOLVER.CHECKPOINTS_KEPT": (),
        "TEST.EVAL_PERIOD": (),
        "TEST.BEST_BY": (),
    },
    Stage.INFERENCE: {
        "INPUT.MIN_SIZE_TEST": (either(PHOTOS, CROP_STAGE),),
        "INPUT.MAX_SIZE_TEST": (either(PHOTOS, CROP_STAGE),),
        "INPUT.CROP.LEAST_SHARE": (CROP_STAGE,),
        "MODEL.INFERENCE.OBJECT_THRESHOLD": (SEGMENTS,),
        "MODEL.INFERENCE.OVERLAP_THRESHOLD": (MASKS,),
        "MODEL.INFERENCE.RELATION_THRESHOLD": (CATQ,),
        "MODEL.INFERENCE.PREDICATES_PER_SLOT": (CATQ,),
        "MODEL.INFERENCE.MISSED_END_THRESHOLD": (GROUNDED,),
        "MODEL.INFERENCE.LOGIT_ADJUSTMENT": (either(SOFTMAX, CONTEXT_CRF),),
        "MODEL.CRF.MOST_EDGES": (CRF,),
        "MODEL.CONTEXT_CRF.MAX_EDGES": (CONTEXT_CRF,),
        "TEST.AMP": (),
    },
}
_ROWS = {key: (stage, row) for stage, rows in EFFECTS.items() for key, row in rows.items()}

# detectron2's own default for these keys is not what happens here, so even it is refused.
INSTEAD = {
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": "the L2 norm of the whole model's gradient is clipped",
    "SOLVER.WEIGHT_DECAY_NORM": "SOLVER.WEIGHT_DECAY holds for all parameters",
    "SOLVER.MOMENTUM": "the optimiser is AdamW, with SOLVER.BETAS",
    "DATALOADER.ASPECT_RATIO_GROUPING": "no image is ever padded to another's size",
    "INPUT.CROP.TYPE": "INPUT.CROP.SHORT_SIDES and SIDE_RANGE set the crop",
    "INPUT.CROP.SIZE": "INPUT.CROP.SHORT_SIDES and SIDE_RANGE set the crop",
}
# demo.yaml, and so users' copies of it, has this ready for MODEL.CATQ.GROUNDED on the command line.
KEPT_READY = {"MODEL.INFERENCE.MISSED_END_THRESHOLD": 0.5}


def _row(key: str) -> tuple[Stage, tuple[When, ...]] | None:
    while key and key not in _ROWS:
        key = key.rpartition(".")[0]
    return _ROWS.get(key)


def stage_of(key: str) -> Stage | None:
    """None for a key that psg-blip never reads."""
    row = _row(key)
    return row[0] if row else None


def why_no_effect(key: str, cfg: CfgNode) -> str:
    """The reason, or nothing if the key has an effect under this config."""
    if key.startswith("MODEL.") and is_foreign_model(cfg):
        return ""  # a user's own class may read any of them
    row = _row(key)
    if row is None:
        return "psg-blip does not read it" + (f": {INSTEAD[key]}" if key in INSTEAD else "")
    return next((f"it needs {when.needs}" for when in row[1] if not when.holds(cfg)), "")


def ineffective(layers: Iterable[Layer], cfg: CfgNode) -> dict[str, str]:
    """Each key that a layer changed to no effect, with a sentence that says so.

    A file's key also passes if it has an effect in that file's own config. So a config that is
    for one model can be the base of a config for another.
    """
    faults = {}
    for layer in layers:
        is_file = layer.source != COMMAND_LINE
        is_full_dump = "GLOBAL.HACK" in layer.written  # such as a run's config.yaml
        misleading = {} if is_full_dump else layer.written.keys() & INSTEAD.keys()
        for key in [*layer.changed, *misleading]:
            reason = why_no_effect(key, cfg)
            if not reason or layer.written[key] == "":  # an empty name asks for nothing
                continue
            names_no_model = not model_kinds(layer.result) and stage_of(key)
            is_kept_ready = key in KEPT_READY and layer.written[key] == KEPT_READY[key]
            is_excused = names_no_model or is_kept_ready or not why_no_effect(key, layer.result)
            if not (is_file and is_excused):
                faults[key] = f"{key} in {layer.source} has no effect, as {reason}"
    return faults


def refuse(faults: Iterable[str]) -> None:
    if message := "; ".join(faults):
        raise PsgError(message)


def effective_config(cfg: CfgNode) -> CfgNode:
    """A copy in which each key that has no effect is at its default."""
    defaults = flatten(default_config())
    copy = cfg.clone()
    copy.defrost()
    assign(copy, {key: value for key, value in defaults.items() if why_no_effect(key, cfg)})
    return copy
