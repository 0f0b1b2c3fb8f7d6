"""The config keys that these models read."""

from typing import Any

MASK_MODEL_KEYS: dict[str, Any] = {}
MASK2FORMER_KEYS: dict[str, Any] = {}
