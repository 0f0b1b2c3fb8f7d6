import numpy as np
from detectron2.modeling import build_model

from psg_blip.sgt.data.masking import empty_masks
from psg_blip.structures import SceneGraph
from tests.helpers import config, stir


def stage(name, split, *options):
    """With random weights."""
    cfg = config(*options, file=f"small/{name}.yaml", vocabulary=split.vocabulary)
    model = build_model(cfg)
    model.read_labels(split.records)
    return cfg, stir(model).eval()


def labelled(vocabulary, labels, edges=()):
    return SceneGraph(vocabulary, labels, empty_masks(len(labels)), edges)


def random_graph(vocabulary, nodes, edges):
    rows = (
        np.random.randint(0, [nodes, nodes, len(vocabulary.predicates)], (edges, 3))
        if nodes
        else ()
    )
    return labelled(vocabulary, np.random.randint(len(vocabulary.classes), size=nodes), rows)
