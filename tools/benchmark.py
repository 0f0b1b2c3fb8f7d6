#!/usr/bin/env python
"""Time psg-blip against its baselines. See --help and docs/performance.md."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # benchmarks/ is not installed

if __name__ == "__main__":
    # Not at the top: the worker processes import this file, and some load an earlier psg-blip.
    from benchmarks.run import main

    main()
