"""The config keys of a run: its data, its solver and its scoring.

Every model reads `RUN_KEYS`. A model joins the tables of INPUT keys that its mapper reads.
"""

from detectron2.config import CfgNode

from .keys import (
    DETECTRON2,
    Condition,
    Key,
    Keys,
    OnResume,
    Stage,
    differs,
    equals,
    is_empty,
    is_set,
)
from .nodes import value_of
from .ranges import NON_NEGATIVE, UNDER_ONE, UP_TO_ONE, Range, choices

MAX_SEED = 2**32 - 1
# The names that DATASETS.ANNOTATIONS registers, under the keys that they go in.
OWN_DATASETS = {"DATASETS.TRAIN": "own_train", "DATASETS.TEST": "own_test"}

# detectron2's own default for these keys is not what happens here, so even that value is refused.
UNREAD_KEYS = {
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": "the L2 norm of the whole model's gradient is clipped",
    "SOLVER.WEIGHT_DECAY_NORM": "SOLVER.WEIGHT_DECAY holds for all parameters",
    "SOLVER.MOMENTUM": "the optimiser is AdamW, with SOLVER.BETAS",
    "INPUT.CROP.TYPE": "INPUT.CROP.SHORT_SIDES and SIDE_RANGE set the crop",
    "INPUT.CROP.SIZE": "INPUT.CROP.SHORT_SIDES and SIDE_RANGE set the crop",
}

_GPU = Condition("a GPU", lambda cfg: cfg.MODEL.DEVICE != "cpu")
_USES_ANNOTATIONS = Condition(
    "own_train or own_test among the DATASETS",
    lambda cfg: {*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST} & set(OWN_DATASETS.values()),
)
_STEPWISE = equals("SOLVER.LR_SCHEDULER_NAME", "WarmupMultiStepLR")
_WARMUP = is_set("SOLVER.WARMUP_ITERS")
_CROPPING = is_set("INPUT.CROP.ENABLED")


def _check_dataset_names(name: str, cfg: CfgNode) -> str:
    if any("\0" in dataset for dataset in value_of(cfg, name)):
        return f"{name} holds a name that cannot be a file's"
    return ""


def _check_sampler(name: str, cfg: CfgNode) -> str:
    repeats = cfg.DATALOADER.SAMPLER_TRAIN == "RepeatFactorTrainingSampler"
    if repeats and not cfg.DATALOADER.REPEAT_THRESHOLD:
        return f"this {name} needs a DATALOADER.REPEAT_THRESHOLD, such as 0.03"
    return ""


def _check_rising(name: str, cfg: CfgNode) -> str:
    sides = list(value_of(cfg, name))
    if sides[0] > sides[-1]:
        return f"{name} must go from the smaller to the larger, not {sides}"
    return ""


def _check_training_sizes(name: str, cfg: CfgNode) -> str:
    return _check_rising(name, cfg) if cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING == "range" else ""


_GENERAL_KEYS: Keys = {
    "VERSION": Key(
        DETECTRON2, "The version of detectron2's config format.", Stage.RUN, valid=choices(2)
    ),
    "OUTPUT_DIR": Key(
        DETECTRON2,
        "The folder for checkpoints, logs and scores.",
        Stage.RUN,
        valid=Range("a folder", lambda path: bool(path) and "\0" not in path),
        on_resume=OnResume.FREE,
    ),
    "SEED": Key(
        DETECTRON2,
        "The seed of all randomness. With a negative one, a seed is drawn and logged.",
        Stage.TRAINING,
        valid=Range(f"at most {MAX_SEED}", lambda seed: seed <= MAX_SEED),
    ),
    "CUDNN_BENCHMARK": Key(
        DETECTRON2,
        "Whether cuDNN times its algorithms for each new image size.",
        Stage.RUN,
        needs=[_GPU],
        on_resume=OnResume.FREE,
    ),
    "MODEL.META_ARCHITECTURE": Key(DETECTRON2, "The name of the model's class, such as CATQ."),
    "MODEL.DEVICE": Key(
        DETECTRON2,
        "`cpu`, `cuda` or `cuda:N`. `auto` takes the GPU if there is one.",
        Stage.RUN,
        on_resume=OnResume.FREE,
    ),
    "MODEL.WEIGHTS": Key(
        DETECTRON2,
        "The weights that training starts from, or that `--eval-only` scores.",
        Stage.RUN,
        on_resume=OnResume.MOVED_FILE,
    ),
    "MODEL.VOCABULARY.THINGS": Key(
        [],
        "The names of the thing classes. If empty, they come from the first dataset.",
        may_be_empty=True,
    ),
    "MODEL.VOCABULARY.STUFF": Key([], "The names of the stuff classes.", may_be_empty=True),
    "MODEL.VOCABULARY.PREDICATES": Key([], "The names of the predicates.", may_be_empty=True),
}

_DATA_KEYS: Keys = {
    "DATASETS.TRAIN": Key(
        DETECTRON2,
        "The names of the datasets to train on.",
        Stage.RUN,
        may_be_empty=True,
        check=_check_dataset_names,
    ),
    "DATASETS.TEST": Key(
        DETECTRON2,
        "The names of the datasets to score.",
        Stage.RUN,
        may_be_empty=True,
        check=_check_dataset_names,
        on_resume=OnResume.FREE,
    ),
    "DATASETS.VAL_PHOTOS": Key(
        0,
        "This many photos of each training set are held out, and scored as `NAME_val`.",
        Stage.RUN,
        valid=NON_NEGATIVE,
    ),
    "DATASETS.FIRST_IMAGES": Key(
        0,
        "For a trial run: use only this many images of each dataset. 0 uses all.",
        Stage.RUN,
        valid=NON_NEGATIVE,
    ),
    "DATASETS.HELD_OUT_CLASSES": Key(
        (),
        "Segments of these classes and their relations are left out of training, and scored apart.",
        Stage.RUN,
        may_be_empty=True,
    ),
    # The data's paths may change on resume because the data itself is compared.
    "DATASETS.ANNOTATIONS": Key(
        "",
        "Your own file in OpenPSG's format. It gives the datasets `own_train` and `own_test`.",
        Stage.RUN,
        needs=[_USES_ANNOTATIONS],
        on_resume=OnResume.FREE,
    ),
    "DATASETS.IMAGE_ROOT": Key(
        "",
        "The folder that the paths in that file start from.",
        Stage.RUN,
        needs=[_USES_ANNOTATIONS],
        on_resume=OnResume.FREE,
    ),
    "DATASETS.DEMO_ROOT": Key(
        "output/demo_scenes",
        "Where the made-up scenes of the `demo_*` datasets are drawn when a run first names them.",
        Stage.RUN,
        on_resume=OnResume.FREE,
    ),
    "DATALOADER.NUM_WORKERS": Key(
        DETECTRON2,
        "The number of processes that load data for each training process.",
        Stage.RUN,
        valid=NON_NEGATIVE,
        on_resume=OnResume.FREE,
    ),
    "DATALOADER.SAMPLER_TRAIN": Key(
        DETECTRON2,
        "`TrainingSampler`, `RepeatFactorTrainingSampler`, or a sampler that you registered.",
        Stage.TRAINING,
        check=_check_sampler,
    ),
    "DATALOADER.REPEAT_THRESHOLD": Key(
        DETECTRON2,
        "Images are repeated if they have a predicate that is rarer than this share of images.",
        Stage.TRAINING,
        valid=UP_TO_ONE,
        needs=[differs("DATALOADER.SAMPLER_TRAIN", "TrainingSampler")],
    ),
}

_SOLVER_KEYS: Keys = {
    "SOLVER.EPOCHS": Key(
        20.0,
        "The length of training in epochs. Of this key and MAX_ITER, the later setting wins.",
        Stage.TRAINING,
        on_resume=OnResume.LONGER_RUN,
    ),
    "SOLVER.MAX_ITER": Key(
        DETECTRON2,
        "The length of training in steps. With 0, EPOCHS gives it.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        on_resume=OnResume.LONGER_RUN,
    ),
    "SOLVER.IMS_PER_BATCH": Key(
        DETECTRON2, "The number of images in a step, over all processes.", Stage.TRAINING
    ),
    "SOLVER.IMS_PER_FORWARD": Key(
        0,
        "The most images in one forward pass. A process accumulates gradients up to its share of "
        "IMS_PER_BATCH. 0 means as many as should fit a GPU, up to 8, and 1 on a CPU.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        on_resume=OnResume.FREE,
    ),
    "SOLVER.BASE_LR": Key(DETECTRON2, "AdamW's learning rate.", Stage.TRAINING),
    "SOLVER.BETAS": Key((0.9, 0.999), "AdamW's betas.", Stage.TRAINING, valid=UNDER_ONE, length=2),
    "SOLVER.WEIGHT_DECAY": Key(
        DETECTRON2, "AdamW's weight decay, for all parameters.", Stage.TRAINING, valid=NON_NEGATIVE
    ),
    "SOLVER.LR_SCHEDULER_NAME": Key(
        DETECTRON2,
        "How the learning rate falls.",
        Stage.TRAINING,
        valid=choices("WarmupMultiStepLR", "WarmupCosineLR"),
    ),
    "SOLVER.GAMMA": Key(
        DETECTRON2,
        "Each decay multiplies the learning rate by this.",
        Stage.TRAINING,
        valid=UP_TO_ONE,
        needs=[_STEPWISE],
    ),
    "SOLVER.STEPS": Key(
        DETECTRON2,
        "The steps at which the learning rate decays.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        may_be_empty=True,
        needs=[_STEPWISE],
        on_resume=OnResume.LONGER_RUN,
    ),
    "SOLVER.DECAY_EPOCHS": Key(
        (15.0,),
        "The epochs at which the learning rate decays. They scale with the length of training.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        may_be_empty=True,
        needs=[_STEPWISE, is_empty("SOLVER.STEPS")],
        on_resume=OnResume.LONGER_RUN,
    ),
    "SOLVER.WARMUP_ITERS": Key(
        DETECTRON2, "The number of warm-up steps.", Stage.TRAINING, valid=NON_NEGATIVE
    ),
    "SOLVER.WARMUP_FACTOR": Key(
        DETECTRON2,
        "The share of the learning rate that the warm-up starts from.",
        Stage.TRAINING,
        valid=UP_TO_ONE,
        needs=[_WARMUP],
    ),
    "SOLVER.WARMUP_METHOD": Key(
        DETECTRON2,
        "How the learning rate moves during the warm-up.",
        Stage.TRAINING,
        valid=choices("linear", "constant"),
        needs=[_WARMUP],
    ),
    "SOLVER.CLIP_GRADIENTS.ENABLED": Key(
        DETECTRON2, "Whether the whole model's gradient is clipped.", Stage.TRAINING
    ),
    "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": Key(
        DETECTRON2,
        "The largest L2 norm of the gradient.",
        Stage.TRAINING,
        needs=[is_set("SOLVER.CLIP_GRADIENTS.ENABLED")],
    ),
    "SOLVER.AMP.ENABLED": Key(
        DETECTRON2, "Whether training uses bf16, where the device has it.", Stage.TRAINING
    ),
    "SOLVER.CHECKPOINT_PERIOD": Key(
        DETECTRON2,
        "The number of steps between checkpoints.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        on_resume=OnResume.FREE,
    ),
    "SOLVER.CHECKPOINTS_KEPT": Key(
        3,
        "How many numbered checkpoints are kept; 0 keeps all. The final and the best always stay.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        on_resume=OnResume.FREE,
    ),
}

_TEST_KEYS: Keys = {
    "TEST.MODE": Key(
        "",
        "`sgcls` gives the model the true masks, and `predcls` their classes too. If empty, the "
        "model is scored as it was trained.",
        Stage.RUN,
    ),
    "TEST.EVAL_PERIOD": Key(
        DETECTRON2,
        "The number of steps between evaluations. With 0, only the final model is scored.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
        on_resume=OnResume.FREE,
    ),
    "TEST.BEST_BY": Key(
        "single_mask/mR@20",
        "The score on the validation split that chooses `model_best.pth`.",
        Stage.TRAINING,
    ),
    "TEST.AMP": Key(True, "Whether inference uses bf16, where the device has it.", Stage.INFERENCE),
    "TEST.IMS_PER_FORWARD": Key(
        0,
        "The most images in one forward pass of an evaluation. 0 means 8 on a GPU, and 1 on a CPU.",
        Stage.RUN,
        valid=NON_NEGATIVE,
        on_resume=OnResume.FREE,
    ),
}

RUN_KEYS = _GENERAL_KEYS | _DATA_KEYS | _SOLVER_KEYS | _TEST_KEYS

FLIP_KEYS: Keys = {
    "INPUT.RANDOM_FLIP": Key(
        DETECTRON2,
        "Whether half of the training samples are mirrored.",
        Stage.TRAINING,
        valid=choices("horizontal", "none"),
    ),
}

TEST_SIZE_KEYS: Keys = {
    "INPUT.MIN_SIZE_TEST": Key(
        DETECTRON2,
        "A photo's shorter side is resized to this in inference. 0 keeps its size.",
        Stage.INFERENCE,
        valid=NON_NEGATIVE,
    ),
    "INPUT.MAX_SIZE_TEST": Key(
        DETECTRON2, "The limit on a photo's longer side in inference.", Stage.INFERENCE
    ),
}

# For a model that trains on whole photos.
PHOTO_KEYS: Keys = {
    **FLIP_KEYS,
    **TEST_SIZE_KEYS,
    "DATALOADER.ASPECT_RATIO_GROUPING": Key(
        DETECTRON2,
        "Whether a step's photos are all wide or all tall, so that they need less padding.",
        Stage.TRAINING,
    ),
    "INPUT.MIN_SIZE_TRAIN": Key(
        DETECTRON2,
        "A photo's shorter side is resized to one of these in training.",
        Stage.TRAINING,
        check=_check_training_sizes,
    ),
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": Key(
        DETECTRON2,
        "Whether MIN_SIZE_TRAIN lists the sizes, or gives the two limits of a range.",
        Stage.TRAINING,
        valid=choices("choice", "range"),
    ),
    "INPUT.MAX_SIZE_TRAIN": Key(
        DETECTRON2, "The limit on a photo's longer side in training.", Stage.TRAINING
    ),
    "INPUT.CROP.ENABLED": Key(
        DETECTRON2, "Whether half of the training samples are cropped, as in DETR.", Stage.TRAINING
    ),
    "INPUT.CROP.SHORT_SIDES": Key(
        (400, 500, 600),
        "Before the crop, the shorter side is resized to one of these.",
        Stage.TRAINING,
        needs=[_CROPPING],
    ),
    "INPUT.CROP.SIDE_RANGE": Key(
        (384, 600),
        "The smallest and the largest side of a crop.",
        Stage.TRAINING,
        length=2,
        check=_check_rising,
        needs=[_CROPPING],
    ),
}
