"""The config keys that these models read."""

from typing import Any

IMAGE_MODEL_KEYS: dict[str, Any] = {}
