"""The photos and predictions that were opened in Label Studio to make this folder's exports."""

import numpy as np
import PIL.Image

from psg_blip.data.scenes import PREDICATES, STUFF, THINGS, draw_scene
from psg_blip.formats.graphs.writer import encode_graph
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import IdMap

VOCABULARY = Vocabulary(tuple(THINGS), tuple(STUFF), tuple(PREDICATES))
NAMES = ["photos/café #1 & 50%.jpg", "photos/a/scene.png", "photos/b/scene.tif"]
TURNED = NAMES[0]  # it is stored on its side, with an EXIF tag


def write_photos(folder):
    """Write three photos of 256×128 and graphs.jsonl, and return each photo's graph."""
    graphs = {}
    for seed, name in enumerate(NAMES):
        scene = draw_scene(np.random.default_rng(seed))
        picture = scene.picture.repeat(2, axis=1)
        exif = PIL.Image.Exif()
        if name == TURNED:
            picture = np.rot90(picture)
            exif[PIL.ExifTags.Base.Orientation] = 6
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(picture).save(folder / name, exif=exif)

        labels = [VOCABULARY.classes.index(label) for label in scene.names]
        masks = IdMap(scene.ids.repeat(2, axis=1), np.arange(1, len(labels) + 1))
        edges = [(s, o, VOCABULARY.predicates.index(p)) for s, o, p in scene.relations]
        graphs[name] = SceneGraph(VOCABULARY, labels, masks, edges)
    lines = [encode_graph(graph, name, name) for name, graph in graphs.items()]
    (folder / "graphs.jsonl").write_bytes(b"".join(lines))
    return graphs
