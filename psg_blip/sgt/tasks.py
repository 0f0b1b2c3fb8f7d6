"""How each stage is trained and scored."""

from psg_blip.modeling.base.task import Task

from .expansion_scores import RANKED, ExamMapper, ExpansionEvaluator
from .framing import CropMapper
from .image_scores import ImageEvaluator
from .layout_scores import LayoutEvaluator
from .questions import QuestionMapper
from .scoring import format_table

HITS = [f"{name}/{mean}Hit@{k}" for name in RANKED for mean in ("", "m") for k in (1, 5)]
TASKS = {
    "SGTExpansion": Task(
        HITS, QuestionMapper, ExamMapper, ExpansionEvaluator, format_table, files=()
    ),
    "SGTLayout": Task(
        ["new_and_cut_boxes/mIoU"], CropMapper, CropMapper, LayoutEvaluator, format_table
    ),
    "SGTImage": Task(["unseen/gain"], CropMapper, CropMapper, ImageEvaluator, format_table),
}
