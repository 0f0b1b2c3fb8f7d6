"""`psg-blip predict` on a dataset's photos, against the model alone."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from psg_blip.data.images import shrunk_for_pictures
from psg_blip.data.photos import read_photo
from psg_blip.data.records import load_split, record_photo, true_graph
from psg_blip.engine.photo_folder import predict_photos
from psg_blip.utils.precision import mixed_precision

from .models import Inference


def photo_paths(root: Path, count: int) -> tuple[Path, ...]:
    records = [
        r
        for split in ("test", "train")
        for r in load_split(root / "psg/psg.json", root / "coco", split).records
    ]
    return tuple(islice(cycle(Path(record["file_name"]) for record in records), count))


class Predicting(Inference):
    """The command, once its model is loaded; or the model alone, on photos that are resized."""

    def __init__(self, file: str, device: str, only_model: bool) -> None:
        super().__init__(file, device, ["MODEL.DECODER.SLOTS", "100"], resize=True)
        self.only_model = only_model

    def prepare(self, photos: tuple[Path, ...]) -> Callable[[], object]:  # type: ignore[override]
        predictor = self.predictor
        samples = (
            [predictor.mapper.prepare(read_photo(path)) for path in photos]
            if self.only_model
            else []
        )

        def model() -> None:
            for sample in samples:
                with mixed_precision(predictor.model.device, predictor.amp):
                    predictor.model([sample])

        def command() -> None:
            with tempfile.TemporaryDirectory() as folder:
                predict_photos(predictor, list(photos), Path(folder), pictures=False)

        return model if self.only_model else command


class Pictures:
    """A picture and a part of the page for each of a dataset's true graphs."""

    precision = ""

    def __init__(self, root: Path) -> None:
        self.split = load_split(root / "psg/psg.json", root / "coco", "test")

    def prepare(self, count: int) -> Callable[[], object]:
        from psg_blip.visualisation import Gallery

        graphs = [
            replace(
                true_graph(record, self.split.vocabulary),
                photo=shrunk_for_pictures(record_photo(record)),
            )
            for record in islice(cycle(self.split.records), count)
        ]

        def draw() -> dict[str, float]:
            times = []
            with tempfile.TemporaryDirectory() as folder:
                gallery = Gallery(Path(folder))
                for graph in graphs:
                    start = time.perf_counter()
                    gallery.add("photo", graph)
                    times.append(time.perf_counter() - start)
            return {"slowest_picture": max(times)}

        return draw
