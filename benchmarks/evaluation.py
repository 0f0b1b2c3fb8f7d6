"""The speed of `score` and `compare`, and the coverage of `compare`'s intervals.

python -m benchmarks.evaluation speed ROOT GRAPHS [--against CHECKOUT]
python -m benchmarks.evaluation coverage [--images N] [--trials N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from psg_blip.data.records import load_split
from psg_blip.evaluation.bootstrap import resample_weights, with_interval
from psg_blip.evaluation.comparison import RESAMPLES, Result, compare_results
from psg_blip.evaluation.comparison_tables import format_comparison
from psg_blip.evaluation.matching import TRIPLET_ROW
from psg_blip.evaluation.recall import Recall
from psg_blip.evaluation.saved import SavedPredictions

from .files import repeat_dataset

OPENPSG_TEST_IMAGES = 2177
# Runs in any checkout, so that two versions can be timed side by side.
TIME_SCORING = """
import sys, time
from psg_blip.data.records import load_split
from psg_blip.evaluation import format_scores, score_file
root = sys.argv[1]
start = time.process_time()
split = load_split(f"{root}/psg/psg.json", f"{root}/coco", "test")
format_scores(score_file(f"{root}/graphs.jsonl", split))
print(time.process_time() - start)
"""


def scoring_seconds(checkout: Path, dataset: Path) -> float:
    """The CPU time that a checkout's code takes to read, score and report a dataset's graphs."""
    output = subprocess.check_output(
        [sys.executable, "-c", TIME_SCORING, str(dataset)],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout.absolute())},
    )
    return float(output)


def speed(root: Path, graphs: Path, num_images: int, against: Path | None) -> dict[str, float]:
    """CPU seconds, on a dataset and its graphs that are repeated to `num_images`."""
    with tempfile.TemporaryDirectory() as scratch:
        dataset = repeat_dataset(root, Path(scratch, "data"), num_images, graphs)
        seconds = {"score": scoring_seconds(Path(__file__).parent.parent, dataset)}
        if against:
            seconds[f"score at {against}"] = scoring_seconds(against, dataset)
        split = load_split(dataset / "psg/psg.json", dataset / "coco", "test")
        result = Result("same", SavedPredictions(dataset / "graphs.jsonl", split))

    # The bootstrap's cost does not depend on the scores, so one result can stand for both.
    start = time.process_time()
    format_comparison(compare_results([result, result]))
    seconds["compare, beyond scoring"] = time.process_time() - start
    return seconds


class SimulatedModels:
    """Two made-up models on made-up images, whose true difference in recall is known.

    Each predicate has a hit rate for each model. Images differ in how hard they are, and in which
    model they favour, so that the triplets of one image are not independent.

    Args:
        predicate_counts: (P,) how common each predicate is.
        rng: draws the hit rates, and later the images.
    """

    MEAN_TRIPLETS = 5.6  # in an image, as in OpenPSG
    SHARED_DRAWS = 0.7  # the share of triplets on which the two models have the same luck

    def __init__(self, predicate_counts: np.ndarray, rng: np.random.Generator) -> None:
        self.rng = rng
        self.frequencies = predicate_counts / predicate_counts.sum()
        self.first_rates = rng.uniform(0.2, 0.6, len(predicate_counts))
        self.gains = rng.normal(0.02, 0.05, len(predicate_counts)).clip(-0.1, 0.1)

    def draw(self, num_images: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A test set: its (T,) rows of type TRIPLET_ROW, and each model's (T,) hits."""
        sizes = self.rng.geometric(1 / self.MEAN_TRIPLETS, num_images)
        rows = np.zeros(sizes.sum(), TRIPLET_ROW)
        rows["image"] = np.repeat(np.arange(num_images), sizes)
        rows["predicate"] = self.rng.choice(len(self.frequencies), len(rows), p=self.frequencies)

        ease, favour = self.rng.uniform(-0.05, 0.05, (2, num_images))[:, rows["image"]]
        first_rates = self.first_rates[rows["predicate"]] + ease
        second_rates = first_rates + self.gains[rows["predicate"]] + favour
        first_luck, other_luck, choice = self.rng.random((3, len(rows)))
        second_luck = np.where(choice < self.SHARED_DRAWS, first_luck, other_luck)
        return rows, first_luck < first_rates, second_luck < second_rates

    def true_differences(self, rows: np.ndarray) -> dict[str, float]:
        """In percent. As in mR itself, the mean is over the predicates that the test set has."""
        occurring = np.unique(rows["predicate"])
        return {
            "R": 100 * float(self.gains @ self.frequencies),
            "mR": 100 * float(self.gains[occurring].mean()),
        }


def coverage(
    predicate_counts: np.ndarray, num_images: int, trials: int, resamples: int = RESAMPLES
) -> dict[str, float]:
    """For R and mR, the percentage of simulated test sets whose interval holds the truth."""
    models = SimulatedModels(predicate_counts, np.random.default_rng(0))
    covered = {"R": 0, "mR": 0}
    weights = np.vstack([np.ones(num_images), *resample_weights(num_images, resamples, seed=0)])
    weights = np.asfortranarray(weights)
    for _ in range(trials):
        rows, first_hits, second_hits = models.draw(num_images)
        recall = Recall(rows, weights, len(predicate_counts))
        true_differences = models.true_differences(rows)
        for name, mean in (("R", recall.recall), ("mR", recall.mean_recall)):
            differences = mean(second_hits) - mean(first_hits)
            _, low, high = with_interval(differences[0], differences[1:], num_images)
            assert low is not None and high is not None
            covered[name] += low <= true_differences[name] <= high
    return {name: 100 * count / trials for name, count in covered.items()}


def long_tailed_counts(num_predicates: int = 56) -> np.ndarray:
    """Counts that fall evenly, on a log scale, over the range of OpenPSG's."""
    return np.geomspace(54_000, 8, num_predicates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    timing = commands.add_parser("speed")
    timing.add_argument("root", type=Path, help="a folder with psg/psg.json and coco/")
    timing.add_argument("graphs", type=Path, help="predictions for its test images")
    timing.add_argument("--against", type=Path, metavar="CHECKOUT", help="of another version")
    simulation = commands.add_parser("coverage")
    simulation.add_argument("--trials", type=int, default=2000)
    for command in (timing, simulation):
        command.add_argument("--images", type=int, default=OPENPSG_TEST_IMAGES)
    args = parser.parse_args()

    if args.command == "speed":
        figures = speed(args.root, args.graphs, args.images, args.against)
    else:
        figures = coverage(long_tailed_counts(), args.images, args.trials)
    print(tabulate([figures], "keys", floatfmt=".2f"))


if __name__ == "__main__":
    main()
