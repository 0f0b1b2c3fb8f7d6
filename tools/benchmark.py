#!/usr/bin/env python
"""Time psg-blip against its baselines. See --help and docs/performance.md."""

from psg_blip.benchmark.run import main

if __name__ == "__main__":
    main()
