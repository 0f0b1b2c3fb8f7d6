"""Where the package's own configs and weights are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the configs inside the package, and a checkout holds them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
SHIPPED_WEIGHTS = _PACKAGE / "weights"  # of the ready-made model
