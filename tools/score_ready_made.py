#!/usr/bin/env python
"""Score the ready-made model from photo to triplets, on VRD's test photos."""

import argparse
from pathlib import Path

from tabulate import tabulate

from psg_blip import Predictor
from psg_blip.ready_made.scores import score_vrd
from psg_blip.utils.errors import exit_on_mistake


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that `psg-blip rebuild` takes")
    parser.add_argument("--weights", help="another relation model in OpenPSG's words")
    parser.add_argument("--segmenter", help="as for `psg-blip predict`")
    parser.add_argument("--fp32", action="store_true", help="do not use bf16")
    args = parser.parse_args()

    with exit_on_mistake():
        predictor = Predictor(
            args.weights, segmenter=args.segmenter, top_k=None, threshold=0, amp=not args.fp32
        )
        print(tabulate([score_vrd(predictor, args.data)], "keys", floatfmt=".2f"))


if __name__ == "__main__":
    main()
