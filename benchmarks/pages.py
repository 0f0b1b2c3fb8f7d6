"""Times writing, opening and filtering the two pages, for 1,000 and 10,000 photos.

    python -m benchmarks.pages psg.json --image-root coco

The dataset's test images are repeated. Their predictions are made up: the truth with random faults,
and random edges. Each page is written by a process of its own, and opened in Chromium.
"""

import argparse
import multiprocessing
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright
from tabulate import tabulate

from psg_blip.data.records import Split, load_split, record_photo, true_graph
from psg_blip.evaluation.causes import explain
from psg_blip.evaluation.error_page import ErrorPage
from psg_blip.predictor import TOP_K
from psg_blip.structures import SceneGraph
from psg_blip.visualisation.gallery import graph_panel
from psg_blip.visualisation.page import Page
from psg_blip.visualisation.segments import preview_photo

NO_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
TYPED = "person on"
OPENINGS = 3

# The milliseconds from a key's input event until the new list is laid out.
TIME_ONE_KEY = """(text) => {
  const field = document.querySelector("input");
  const start = performance.now();
  field.value = text;
  field.dispatchEvent(new Event("input", { bubbles: true }));
  document.body.getBoundingClientRect();
  return performance.now() - start;
}"""

Figures = dict[str, float]


@contextmanager
def offline_chromium() -> Iterator[Browser]:
    """The Chromium on PATH, which can resolve no host."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=NO_NETWORK)


def made_up_prediction(truth: SceneGraph, rng: np.random.Generator) -> SceneGraph:
    """The truth with some nodes dropped or renamed, and its edges among 50 random ones."""
    num_nodes = len(truth.labels)
    limits = (num_nodes, num_nodes, len(truth.vocabulary.predicates))
    edges = rng.permutation(np.vstack([truth.edges, rng.integers(limits, size=(50, 3))]))
    labels = np.where(rng.random(num_nodes) < 0.1, 0, truth.labels)
    graph = replace(truth, labels=labels, edges=edges, edge_scores=np.linspace(1, 0, len(edges)))
    return graph.select_nodes(rng.random(num_nodes) < 0.9)


def write_predict_page(split: Split, count: int, folder: Path) -> None:
    """The page of `psg-blip predict`, without the PNG pictures."""
    rng = np.random.default_rng(0)
    page = Page(folder, "Scene graphs")
    for record in islice(cycle(split.records), count):
        graph = made_up_prediction(true_graph(record, split.vocabulary), rng).best_edges(TOP_K)
        photo = preview_photo(replace(graph, photo=record_photo(record)))
        page.add(record["file_name"], photo, [(graph_panel(graph), graph.masks.run_lengths())])


def write_error_page(split: Split, count: int, folder: Path) -> None:
    """The page of `psg-blip score --page`."""
    rng = np.random.default_rng(0)
    with ErrorPage(folder) as page:
        for record in islice(cycle(split.records), count):
            truth = true_graph(record, split.vocabulary)
            prediction = made_up_prediction(truth, rng)
            page.add(record, prediction, truth, explain(prediction, truth))


WRITERS = {"predict": write_predict_page, "errors": write_error_page}


def time_writing(kind: str, split: Split, count: int, folder: Path) -> Figures:
    """Write a page. The time includes reading the photos and the true masks."""
    start = time.process_time()
    WRITERS[kind](split, count, folder)
    seconds = time.process_time() - start
    peak_kib = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    return {
        "writing, CPU s": seconds,
        "writer's peak, MB": peak_kib * 1024 / 1e6,
        "index.html, MB": (folder / "index.html").stat().st_size / 1e6,
        "folder, MB": sum(sizes) / 1e6,
    }


def cpu_seconds(browser: Browser) -> float:
    """The CPU time so far of all the browser's processes."""
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return sum(process["cpuTime"] for process in processes)


def time_browsing(browser: Browser, path: Path) -> Figures:
    """Open a page in a new tab until its first photo is drawn, and type into its filter."""
    tab = browser.new_page(offline=True)
    cpu_start = cpu_seconds(browser)
    start = time.perf_counter()
    tab.goto(path.as_uri())
    tab.wait_for_function("() => document.querySelector('.mask')")
    seconds = time.perf_counter() - start
    cpu = cpu_seconds(browser) - cpu_start

    keys = [tab.evaluate(TIME_ONE_KEY, TYPED[:end]) for end in range(1, len(TYPED) + 1)]
    devtools = tab.context.new_cdp_session(tab)
    devtools.send("HeapProfiler.collectGarbage")
    heap = devtools.send("Runtime.getHeapUsage")["usedSize"]
    tab.close()
    return {
        "opening, s": seconds,
        "opening, CPU s": cpu,
        "slowest key, ms": max(keys),
        "script's heap, MB": heap / 1e6,
    }


def measure(kind: str, split: Split, count: int) -> Figures:
    """The figures of one page. Those of the browser are medians."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures = process.submit(time_writing, kind, split, count, folder).result()
        with offline_chromium() as browser:
            runs = [time_browsing(browser, folder / "index.html") for _ in range(OPENINGS)]
    for key in runs[0]:
        figures[key] = statistics.median(run[key] for run in runs)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--image-root", type=Path, required=True)
    parser.add_argument("--photos", type=int, nargs="+", default=[1000, 10000], metavar="N")
    parser.add_argument("--pages", choices=WRITERS, nargs="+", default=list(WRITERS))
    args = parser.parse_args()

    split = load_split(args.annotations, args.image_root, "test")
    rows = []
    for kind in args.pages:
        for count in args.photos:
            rows.append({"page": kind, "photos": count} | measure(kind, split, count))
    print(tabulate(rows, "keys", "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
