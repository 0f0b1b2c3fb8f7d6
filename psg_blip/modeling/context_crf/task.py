"""How the model is trained and scored: on boxes and labels, with no need of photos."""

from psg_blip.data.box_mapper import BoxMapper, box_graph
from psg_blip.evaluation import SceneGraphEvaluator, format_scores
from psg_blip.modeling.base.task import RECALLS, Task

ON_BOXES = Task(
    RECALLS,
    BoxMapper,
    inference_mapper=lambda cfg, split: BoxMapper(cfg).for_inference,
    evaluator=lambda cfg, split, folder: SceneGraphEvaluator(split, folder, truth=box_graph),
    report=format_scores,
    files=(),
)
