"""One node for an object that its annotators drew several times."""

from collections import defaultdict

from psg_blip.data.annotations import MAX_SEGMENTS
from psg_blip.formats.box_graph import same_object
from psg_blip.formats.labels import Box, LabelledObject, LabelledPhoto
from psg_blip.utils.progress import with_progress

from .draft import Draft


def join_repeated_boxes(drafts: list[Draft], notices: list[str]) -> None:
    """Join them in each draft whose format repeats boxes. The first box of an object stays."""
    num_boxes = 0
    num_relations = 0
    for draft in with_progress(drafts, "joining boxes"):
        if not draft.source.has_repeated_boxes:
            continue
        labels = draft.labels
        nodes, node_of_object = _group_objects(labels)
        relations = dict.fromkeys(
            (node_of_object[subject], node_of_object[object_], predicate)
            for subject, object_, predicate in labels.relations
        )
        num_boxes += len(labels.objects) - len(nodes)
        num_relations += len(labels.relations) - len(relations)
        labels.objects = nodes
        labels.relations = list(relations)
    if num_boxes or num_relations:
        notices.append(
            f"{num_boxes} boxes show the same object as an earlier box, and {num_relations} "
            "relations repeat an earlier one, so each is kept once"
        )


def _group_objects(labels: LabelledPhoto) -> tuple[list[LabelledObject], list[int]]:
    """The distinct objects, and the index among them of each of `labels.objects`.

    Two boxes with a relation between them are two objects, however much they overlap.
    """
    earlier_partners = defaultdict(list)
    for subject, object_, _ in labels.relations:
        if subject != object_:
            earlier_partners[max(subject, object_)].append(min(subject, object_))

    nodes: list[LabelledObject] = []
    boxes: list[Box] = []
    nodes_of_class: dict[str, list[int]] = defaultdict(list)
    node_of_object: list[int] = []
    for index, labelled in enumerate(labels.objects):
        assert labelled.box is not None
        same_class = nodes_of_class[labelled.name]
        node = None
        if 0 < len(same_class) <= MAX_SEGMENTS:  # a record with more is refused later
            related = {node_of_object[partner] for partner in earlier_partners[index]}
            candidates = [other for other in same_class if other not in related]
            node = same_object(labelled.box, boxes, candidates)
        if node is None:
            node = len(nodes)
            same_class.append(node)
            nodes.append(labelled)
            boxes.append(labelled.box)
        node_of_object.append(node)
    return nodes, node_of_object
