"""The config keys that these models read."""

from typing import Any

CATQ_KEYS: dict[str, Any] = {}
