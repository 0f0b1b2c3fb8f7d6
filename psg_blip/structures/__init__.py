"""The types that the whole package shares."""

from .scene_graph import SceneGraph, Suggestions
from .vocabulary import Vocabulary, plain_name

__all__ = ["SceneGraph", "Suggestions", "Vocabulary", "plain_name"]
