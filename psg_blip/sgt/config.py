"""The config keys that these models read."""

from typing import Any

EXPANSION_KEYS: dict[str, Any] = {}
LAYOUT_KEYS: dict[str, Any] = {}
IMAGE_KEYS: dict[str, Any] = {}
