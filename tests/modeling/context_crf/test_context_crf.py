import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from psg_blip.data.box_mapper import BoxMapper
from psg_blip.data.records import load_split
from psg_blip.modeling.context_crf.appearance import box_coverage
from psg_blip.modeling.context_crf.loss import PartialLabelLoss
from psg_blip.modeling.context_crf.reading import for_reading
from psg_blip.structures import Vocabulary
from tests.helpers import WORDS, graph_of, labelled_model, psg_blip, stored, strips

SMALL = "MODEL.CONTEXT_CRF.DIM 32 MODEL.CONTEXT_CRF.RANK 32 MODEL.CONTEXT_CRF.MEMBERS 2"
SMALL = [*SMALL.split(), "MODEL.LABELS.VECTORS", "one-hot", "MODEL.DEVICE", "cpu"]


def write_boxes(path, count, **more):
    """Three cats in each record. The highest is "over" the lowest. No photo or PNG exists."""
    rng = np.random.default_rng(0)
    records = []
    for index in range(count):
        corners = np.column_stack([rng.uniform(0, 80, 3), rng.permutation([5, 40, 75])])
        records.append(
            {
                "image_id": index,
                "file_name": "",
                "pan_seg_file_name": "",
                "height": 100,
                "width": 100,
                "segments_info": [{"id": number, "category_id": 0} for number in (1, 2, 3)],
                "annotations": [{"bbox": [x, y, x + 15, y + 15]} for x, y in corners.tolist()],
                "relations": [[int(corners[:, 1].argmin()), int(corners[:, 1].argmax()), 2]],
            }
        )
    names = ("thing_classes", "stuff_classes", "predicate_classes")
    content = dict(zip(names, (WORDS.things, WORDS.stuff, WORDS.predicates), strict=True))
    path.write_text(json.dumps(content | {"test_image_ids": [0, 1, 2], "data": records} | more))
    return path


def test_it_learns_from_boxes_alone_and_resumes_as_the_same_run(tmp_path):
    data = "--annotations", write_boxes(tmp_path / "boxes.json", 40), "--image-root", tmp_path
    command = ["train", "--config-file", "small/context_crf.yaml", "--resume", *data, *SMALL]
    command += ["SOLVER.MAX_ITER", 120, "SOLVER.CHECKPOINT_PERIOD", 110, "SOLVER.IMS_PER_BATCH", 8]
    psg_blip(*command, "OUTPUT_DIR", tmp_path / "whole")
    for line in (tmp_path / "whole/inference/own_test/graphs.jsonl").read_text().splitlines():
        graph = json.loads(line)
        best = graph["edges"][0]
        tops = [graph["nodes"][best[end]]["bbox"][1] for end in ("subject", "object")]
        assert (best["predicate"], tops) == ("over", [5, 75])

    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "whole/model_0000109.pth", tmp_path / "resumed")
    psg_blip(*command, "OUTPUT_DIR", tmp_path / "resumed")
    whole, resumed = (stored(tmp_path / name / "model_final.pth") for name in ("whole", "resumed"))
    torch.testing.assert_close(resumed["model"], whole["model"], atol=0, rtol=0)


def test_a_source_says_nothing_of_what_it_did_not_look_for(tmp_path):
    scopes = [{"subjects": ["cat"], "predicates": ["near"]}, {"objects": ["dog"]}]
    path = write_boxes(tmp_path / "boxes.json", 4, annotated_relations=scopes)
    (record,) = load_split(path, tmp_path, "train").records
    record["segments_info"][1]["category_id"] = 1  # cat, dog, cat
    sample = BoxMapper(vocabulary=WORDS, flip=False, resizer=None)(record)
    everything, near, nothing = [1, 1, 1], [0, 1, 0], [0, 0, 0]
    assert sample["is_known"].tolist() == [everything, near, nothing, nothing, near, everything]


def test_the_loss_and_the_adjustment_on_paper():
    loss = PartialLabelLoss(3, adjustment=0.5)
    logits = torch.tensor([[0.0, math.log(3), 5.0]])
    is_listed, is_known = torch.tensor([[True, False, False]]), torch.tensor([[False, True, False]])
    assert loss(logits, is_listed, is_known).item() == pytest.approx(math.log(2) + math.log(4))

    loss.observe(torch.tensor([1, 8, 0]))  # a mean of 3, so the odds grow by 2 and by 11/16
    odds = 3 * np.array([1 * 2, 3 * 11 / 16, 0])
    expected = odds / (1 + odds)
    assert loss.probabilities(logits)[0].tolist() == pytest.approx(expected)


def test_a_graph_depends_on_neither_its_batch_nor_its_nodes_order(split):
    cfg, model = labelled_model(split, "MODEL.META_ARCHITECTURE", "ContextCRF", *SMALL)
    first, second = map(BoxMapper(cfg).for_inference, split.records[:2])
    backwards = second | {"labels": second["labels"][::-1], "boxes": second["boxes"][::-1]}
    alone = model.eval().pair_features([second])
    together = model.pair_features([first, backwards])[:, -alone.shape[1] :]
    torch.testing.assert_close(together.flip(1), alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        ["MODEL.CONTEXT_CRF.APPEARANCE", "resnet18"],
        pytest.param(
            ["MODEL.CONTEXT_CRF.APPEARANCE", "siglip", "MODEL.CONTEXT_CRF.GUIDANCE_WEIGHT", 1],
            marks=pytest.mark.soak,
        ),
    ],
)
def test_pixels_count_only_where_there_is_a_photo(split, options):
    cfg, model = labelled_model(split, "MODEL.META_ARCHITECTURE", "ContextCRF", *SMALL, *options)
    record = split.records[0]
    for file_name, uses_pixels in ((record["file_name"], True), ("", False)):
        model.zero_grad()
        sum(model([BoxMapper(cfg)(record | {"file_name": file_name})]).values()).backward()
        assert model.energies[0].pair_appearance[1].weight.grad.any() == uses_pixels
        assert all(parameter.grad is not None for parameter in model.parameters())


def test_box_coverage_sums_to_the_boxs_area():
    coverage = box_coverage(np.array([[0.1, 0.2, 0.6, 0.5]])).reshape(14, 14)
    assert coverage.sum() / 196 == pytest.approx(0.15) and coverage[3, 2] == 1 > coverage[2, 3] > 0


def test_a_graph_for_reading_says_each_thing_once():
    words = Vocabulary(("person", "horse", "kite"), ("sky",), ("riding", "beside", "on", "over"))
    masks = strips((0, 50), (50, 100), (100, 200), (200, 210), (210, 256), width=256)
    edges = [
        (0, 1, 0),
        (1, 0, 1),  # the same pair again
        (2, 1, 1),
        (1, 2, 1),  # its mirror image
        (3, 1, 2),  # they do not touch
        (4, 0, 3),
        (4, 2, 3),  # the sky over another person
    ]
    graph = replace(graph_of([0, 1, 0, 2, 3], masks, edges), vocabulary=words)
    assert str(for_reading(graph)).splitlines() == [
        "person 1 riding horse 2",
        "person 3 beside horse 2",
        "sky 5 over person 1",
    ]
