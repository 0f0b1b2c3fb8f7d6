"""The config keys that these models read."""

from typing import Any

CONTEXT_CRF_KEYS: dict[str, Any] = {}
