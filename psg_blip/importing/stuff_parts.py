"""One segment for the regions of one stuff class, as a panoptic model predicts it."""

from collections.abc import Collection

from psg_blip.formats.labels import LabelledPhoto


def first_parts(labels: LabelledPhoto, stuff: Collection[str]) -> list[int]:
    """For each object, the index of the first region of its stuff class. A thing has its own."""
    first_of_class: dict[str, int] = {}
    indices = []
    for index, labelled in enumerate(labels.objects):
        if labelled.name in stuff:
            indices.append(first_of_class.setdefault(labelled.name, index))
        else:
            indices.append(index)
    return indices


def move_relations(labels: LabelledPhoto, first_part: list[int]) -> int:
    """Give each region's relations to the first part of its segment.

    Args:
        labels: a photo's labels, which are changed in place.
        first_part: from `first_parts`.

    Returns:
        How many relations were dropped, because they were between two parts of one segment.
    """
    moved = [
        (first_part[subject], first_part[object_], predicate)
        for subject, object_, predicate in labels.relations
        if subject == object_ or first_part[subject] != first_part[object_]
    ]
    num_dropped = len(labels.relations) - len(moved)
    labels.relations = list(dict.fromkeys(moved))
    return num_dropped
