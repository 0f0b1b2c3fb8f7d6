"""Reads the public data that the ready-made model is trained on. The model card describes it."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from psg_blip.data.annotations import read_annotations
from psg_blip.data.box_mapper import record_boxes
from psg_blip.data.records import Record, load_split, to_record
from psg_blip.formats.box_graph import BoxGraph
from psg_blip.formats.hicodet import read_hicodet
from psg_blip.formats.open_images import read_open_images
from psg_blip.formats.vcoco import read_vcoco
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError

from .translation import OPENPSG, read_table


def coco_training_records(data: Path) -> list[Record]:
    """Each photo of train2017, once. Only its masks are used, as a rule made its relations."""
    path = data / "coco200/psg/psg.json"
    file = read_annotations(path)
    if file.vocabulary.classes != OPENPSG.classes:
        raise PsgError(f"{path} does not have COCO's 133 panoptic classes, in their order")
    images = {image.file_name: image for image in file.data if "train2017" in image.file_name}
    return [to_record(image, data / "coco200/coco", OPENPSG) for image in images.values()]


def vrd_graph(record: Record, vocabulary: Vocabulary) -> BoxGraph:
    """A record of VRD in OpenPSG's layout, as a graph in VRD's own words."""
    relations = [
        (subject, object_, vocabulary.predicates[predicate])
        for subject, object_, predicate in record["relations"]
    ]
    return BoxGraph(
        record["file_name"],
        record["width"],
        record["height"],
        names=[vocabulary.classes[segment["category_id"]] for segment in record["segments_info"]],
        boxes=[tuple(box) for box in record_boxes(record)],
        relations=relations,
    )


def vrd_training_graphs(data: Path, file: str) -> list[BoxGraph]:
    """VRD's training graphs, without those of photos that any test set has.

    Args:
        data: the folder of public data.
        file: "psg.json" for the graphs that have photos, or "graphs.json" for the others.
    """
    split = load_split(data / "vrd/psg" / file, data / "vrd/coco", "train")
    graphs = (vrd_graph(record, split.vocabulary) for record in split.records)
    return [graph for graph in graphs if not _is_excluded("vrd", graph.photo)]


def read_action_graphs(folder: Path) -> dict[str, list[BoxGraph]]:
    """The graphs of the sources that annotate only some relations, such as people's actions.

    Args:
        folder: holds vcoco/, hicodet/ and open_images/.

    Returns:
        Each source's graphs by its name, without those of photos that any test set has.
    """
    vcoco = [folder / f"vcoco/instances_vcoco_{split}.json" for split in ("train", "val")]
    table = folder / "open_images/challenge-2019-validation-vrd.csv"
    graphs: dict[str, Iterable[BoxGraph]] = {
        "vcoco": (graph for file in vcoco for graph in read_vcoco(file)),
        "hicodet": read_hicodet(folder / "hicodet/instances_test2015.json"),
        "open_images": read_open_images(table, table.with_name("challenge-2019-classes-vrd.csv")),
    }
    return {
        source: [graph for graph in found if not _is_excluded(source, graph.photo)]
        for source, found in graphs.items()
    }


def _is_excluded(source: str, photo: str) -> bool:
    """Whether the photo is in COCO val2017, or may be in VRD's test set."""
    name = Path(photo).stem
    if source == "vrd":
        name = name.split("_")[0]  # its Flickr id
    return (source, name) in _excluded_photos()


@cache
def _excluded_photos() -> set[tuple[str, str]]:
    return {(row["source"], row["photo"]) for row in read_table("excluded_photos.csv")}
