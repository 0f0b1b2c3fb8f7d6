"""The samples, the evaluator and the scores of each stage."""

from itertools import product

from psg_blip.modeling.base.task import Task

from .data.crop_mapper import CropMapper
from .data.masking_mappers import MaskingScoringMapper, MaskingTrainingMapper
from .evaluation.evaluator import format_table
from .evaluation.expansion import RANKING_TESTS, ExpansionEvaluator
from .evaluation.image import ImageEvaluator
from .evaluation.layout import LayoutEvaluator

_HITS = ("Hit@1", "Hit@5", "mHit@1", "mHit@5")

EXPANSION_TASK = Task(
    measures=[f"{test}/{hit}" for test, hit in product(RANKING_TESTS, _HITS)],
    training_mapper=MaskingTrainingMapper,
    inference_mapper=MaskingScoringMapper,
    evaluator=ExpansionEvaluator,
    report=format_table,
    files=(),  # it reads no photo and no PNG
)
LAYOUT_TASK = Task(
    measures=["new_and_cut_boxes/mIoU"],
    training_mapper=CropMapper,
    inference_mapper=CropMapper,
    evaluator=LayoutEvaluator,
    report=format_table,
)
IMAGE_TASK = Task(
    measures=["unseen/gain"],
    training_mapper=CropMapper,
    inference_mapper=CropMapper,
    evaluator=ImageEvaluator,
    report=format_table,
)
