"""The config keys that these models read."""

from typing import Any

ML_GCN_KEYS: dict[str, Any] = {}
