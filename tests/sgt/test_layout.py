import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import box_iou, complete_box_iou_loss

from psg_blip.data.records import record_id_map, record_photo, true_graph
from psg_blip.sgt import boxes as geometry
from psg_blip.sgt.data.canvas import Margins, canvas_sample, reaches_beyond, select_nodes
from psg_blip.sgt.data.crop_mapper import CropMapper
from psg_blip.sgt.evaluation.layout import into_largest_margin, mean_boxes
from psg_blip.structures import Suggestions
from tests.sgt.helpers import stage


def test_geometry_worked_out_on_paper():
    boxes = torch.tensor([[[0.1, 0.2, 0.5, 0.4], [0.3, 0.1, 0.5, 0.9]]])
    torch.testing.assert_close(
        geometry.disparities(boxes)[0, 0, 1], torch.tensor([-0.1, -0.2, 0.693147, -1.386294])
    )
    torch.testing.assert_close(
        geometry.iou(boxes[0, :, None], boxes[0]), box_iou(boxes[0], boxes[0])
    )
    window = torch.tensor([0.1, 0, 0.7, 0.9])
    assert geometry.touched_sides(boxes[0], window).tolist() == [
        [True, False, False, False],
        [False, False, False, True],
    ]
    torch.testing.assert_close(
        into_largest_margin(boxes[0], window),
        torch.tensor([[0.7, 0.2, 1, 0.4], [0.7, 0.1, 0.9, 0.9]]),
    )


def test_ciou_against_torchvision():
    corners = torch.rand(2, 50, 2)
    boxes, true = torch.cat([corners, corners + 0.05 + torch.rand(2, 50, 2)], -1).requires_grad_()
    losses = [loss(boxes, true) for loss in (geometry.ciou_loss, complete_box_iou_loss)]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), boxes) for loss in losses))


def test_mean_boxes_with_or_without_annotated_boxes(split):
    own = [
        a["bbox"]
        for record in split.records
        for a in record["annotations"]
        if a["category_id"] == 1
    ]
    bare = [
        {key: value for key, value in record.items() if key != "annotations"}
        for record in split.records
    ]
    for records in (split.records, bare):
        np.testing.assert_allclose(mean_boxes(records, 9)[1], np.mean(own, 0) / 128, atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_crop_shows_what_the_true_boxes_say_even_if_flipped(split, seed):
    cfg, _ = stage("image", split)
    sample = CropMapper(cfg)(split.records[seed], np.random.default_rng(seed))
    inside = ~reaches_beyond(sample["boxes"], sample["window"])
    window = (slice(None), *sample["image_margins"].window((128, 128)))
    np.testing.assert_allclose(sample["visible_boxes"][inside], sample["boxes"][inside], atol=1e-6)
    assert np.array_equal(sample["image"][window], sample["target_image"][window])
    assert (
        not np.array_equal(sample["image"], sample["target_image"])
        and not sample["visible_boxes"][sample["is_new"]].any()
    )
    ids = sample["graph"].masks.pixels
    node = np.flatnonzero(~sample["is_new"])[-1]
    colour = sample["target_image"][:, ids == node + 1].mean(1)
    np.testing.assert_allclose(sample["colours"][node], colour / 127.5 - 1, atol=1e-5)


@pytest.mark.parametrize("name", ["layout", "image"])
def test_nothing_beyond_the_frame_reaches_a_model(split, tmp_path, name):
    cfg, model = stage(name, split, "INPUT.MIN_SIZE_TEST", 48)
    record = split.records[0]
    mapper = CropMapper(cfg, split)
    sample = mapper(record)
    other = np.random.randint(255, size=(128, 128, 3), dtype=np.uint8)
    other[sample["margins"].window(other.shape)] = sample["photo"]
    cv2.imwrite(tmp_path / "other.png", other[..., ::-1])
    changed = mapper(record | {"file_name": str(tmp_path / "other.png")})
    for key in ("target_image", "whole_photo", "boxes")[: 2 + (name == "layout")]:
        del changed[key]
    np.testing.assert_equal(model([sample]), model([changed]))


@pytest.mark.parametrize("limit", [32, 3])
def test_new_boxes_lie_beyond_the_frame_and_only_cut_ones_grow(split, limit):
    cfg, model = stage("layout", split, "MODEL.SGT.MOST_NODES", limit)
    record = split.records[0]
    margins = Margins(40, 0, 30, 0)
    graph = true_graph(record, split.vocabulary, record_id_map(record))
    twins = Suggestions(np.array([2, 2]), np.ones(2), np.zeros((0, 3), int), np.zeros(0))
    sample = canvas_sample(record_photo(record), graph.joined(twins), margins, cfg.INPUT)
    boxes = model([sample])[0]["boxes"] * (198, 128, 198, 128)
    seen = graph.masks.run_lengths().boxes() + (40, 0, 40, 0)
    left, right = sorted(boxes[-2:].tolist())
    assert 0 <= left[0] < left[2] <= 40.01 and 167.99 <= right[0] < right[2] <= 198.01
    cut = (seen[:, 0] < 43) | (seen[:, 2] > 165)
    np.testing.assert_allclose(boxes[:-2][~cut], seen[~cut], atol=1e-3)
    growth = ((boxes[:-2] - seen) * (-1, -1, 1, 1))[cut]
    assert 0 < cut.sum() < len(cut) and growth.min() > -1e-3 and growth[:, ::2].min() > 1


@pytest.mark.parametrize("name", ["layout", "image"])
def test_a_crop_with_no_node_trains(split, name):
    cfg, model = stage(name, split, "INPUT.MIN_SIZE_TEST", 32)
    first, second = (CropMapper(cfg, split)(record) for record in split.records[:2])
    sum(model.train()([select_nodes(first, np.zeros(0, int)), second]).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_it_fits_a_few_crops(split):
    cfg, model = stage("layout", split)
    batch = [CropMapper(cfg, split)(record) for record in split.records]
    optimiser = torch.optim.Adam(model.train().parameters(), 0.001)
    for _ in range(80):
        optimiser.zero_grad()
        sum(model(batch).values()).backward()
        optimiser.step()
    boxes = torch.tensor(np.vstack([output["boxes"] for output in model.eval()(batch)]))
    true, new = (
        torch.tensor(np.concatenate([sample[key] for sample in batch]))
        for key in ("boxes", "is_new")
    )
    ious = box_iou(boxes, true).diagonal()
    assert ious[new].mean() > 0.5 and ious[~new].mean() > 0.9
