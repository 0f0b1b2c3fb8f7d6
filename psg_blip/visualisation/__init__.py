"""Pictures of scene graphs, and a page that shows many."""

from psg_blip.data.images import encode_png

from .gallery import Gallery
from .picture import draw_picture, stack_pictures

__all__ = ["Gallery", "draw_picture", "encode_png", "stack_pictures"]
