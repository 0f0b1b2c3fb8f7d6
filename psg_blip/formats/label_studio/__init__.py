"""Label Studio's tasks: predictions go there to be corrected, and come back as labels."""

from .reader import LABEL_STUDIO
from .writer import MAX_RELATIONS, next_steps, write_label_studio

__all__ = ["LABEL_STUDIO", "MAX_RELATIONS", "next_steps", "write_label_studio"]
