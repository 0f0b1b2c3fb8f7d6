#!/usr/bin/env python
"""Train or evaluate a model. It takes detectron2's flags; see --help and docs/training.md."""

from psg_blip.engine.run import main

if __name__ == "__main__":
    main()
