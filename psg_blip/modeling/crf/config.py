"""The config keys that these models read."""

from typing import Any

CRF_KEYS: dict[str, Any] = {}
MASK2FORMER_CRF_KEYS: dict[str, Any] = {}
