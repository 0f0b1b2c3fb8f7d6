"""Which step of outpainting a checkpoint serves."""

from psg_blip.checkpoint.loaded import LoadedCheckpoint
from psg_blip.config import model_class

PREDICTOR = "predictor"
EXPANSION = "expansion"
LAYOUT = "layout"
IMAGE = "image"

# The steps in their order, each with the name that messages give its model.
STAGES = {
    PREDICTOR: "model that finds a photo's graph, such as CATQ",
    EXPANSION: "SGTExpansion",
    LAYOUT: "SGTLayout",
    IMAGE: "SGTImage",
}


def stage_of(checkpoint: LoadedCheckpoint) -> str:
    """The `outpainting_stage` that the model declares. Any other model counts as a predictor."""
    return getattr(model_class(checkpoint.cfg), "outpainting_stage", PREDICTOR)
