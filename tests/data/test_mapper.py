from dataclasses import replace

import cv2
import numpy as np
from detectron2.data import transforms as T
from detectron2.data.transforms import ResizeShortestEdge

from psg_blip.data.loader import training_batches
from psg_blip.data.mapper import InferenceMapper, TrainingMapper
from psg_blip.data.records import load_split, record_photo
from tests.helpers import config


def test_relations_stay_between_the_same_segments_through_flips_and_crops(coco200):
    split = load_split(*coco200, "train")
    mapper, lost, sizes = (
        TrainingMapper(config(file="catq_R50.yaml", vocabulary=split.vocabulary)),
        0,
        set(),
    )
    for seed, record in enumerate(split.records):
        # With the PNG as the photo, a pixel's colour is its segment's id, but where lines blur.
        sample = mapper(
            record | {"file_name": record["pan_seg_file_name"]}, np.random.default_rng(seed)
        )
        graph, segments = sample["graph"], record["segments_info"]
        colours = sample["image"].permute(1, 2, 0).numpy() @ np.array([1, 256, 65536])
        for node, segment in enumerate(graph.masks.ids):
            inner = cv2.erode(graph.masks.dense(node).view(np.uint8), np.ones((9, 9))) > 0
            assert graph.masks.dense(node).any() and (
                not inner.any() or (colours[inner] == segment).mean() > 0.9
            )

        left = [
            (s["id"], s["category_id"]) for s in segments if (graph.masks.pixels == s["id"]).any()
        ]
        assert list(zip(graph.masks.ids, graph.labels, strict=True)) == left
        true = {(segments[s]["id"], segments[o]["id"], p) for s, o, p in record["relations"]}
        shown = [(graph.masks.ids[s], graph.masks.ids[o], p) for s, o, p in graph.edges]
        assert set(shown) <= true
        assert sorted(t[:2] for t in shown) == sorted(
            {t[:2] for t in true if set(t[:2]) <= set(dict(left))}
        )
        lost += len(left) < len(segments)
        sizes.add(colours.shape)
    assert (
        lost > 5
        and len(sizes) > 50
        and all(min(size) <= 800 and max(size) <= 1333 for size in sizes)
    )


def draws(cfg, record):
    return [TrainingMapper(cfg)(record, np.random.default_rng(seed)) for seed in range(20)]


def test_a_pair_shows_one_of_its_predicates_drawn_anew(split):
    record = split.records[0] | {"relations": [[0, 1, 0], [0, 1, 5], [1, 0, 2]]}
    seen = {
        tuple(sorted(sample["graph"].edges[:, 2]))
        for sample in draws(config(vocabulary=split.vocabulary), record)
    }
    assert seen == {(0, 2), (2, 5)}


def test_flipping_is_off_by_setting_and_for_left_and_right(split):
    def looks(*options, predicate=0):
        words = replace(split.vocabulary, predicates=("upright on", "on the left of"))
        record = split.records[0] | {"relations": [[0, 1, predicate]]}
        return len(
            {
                sample["image"].numpy().tobytes()
                for sample in draws(config(*options, vocabulary=words), record)
            }
        )

    assert (looks(), looks("INPUT.RANDOM_FLIP", "none"), looks(predicate=1)) == (2, 1, 1)


def test_inference_input_equals_detectron2s_resize(coco200):
    mapper = InferenceMapper(config(file="catq_R50.yaml"))
    for record in load_split(*coco200, "test").records[:5]:
        sample, photo = mapper(record), record_photo(record)
        theirs = ResizeShortestEdge(800, 1333, "choice").get_transform(photo).apply_image(photo)
        assert np.abs(sample["image"].permute(1, 2, 0).numpy().astype(int) - theirs).max() <= 2
        assert sample.keys() == {"image", "image_id", "file_name", "height", "width"}


def test_each_epoch_shows_each_image_once_whatever_the_workers_and_the_first_step(split):
    def run(workers, steps):
        cfg = config(
            "DATALOADER.NUM_WORKERS",
            workers,
            "SOLVER.IMS_PER_BATCH",
            4,
            vocabulary=split.vocabulary,
        )
        batches = training_batches(cfg, split.records, steps, TrainingMapper(cfg))
        return [(s["image_id"], s["seed"]) for batch in batches for s in batch]

    whole = run(0, range(4))
    first, second = [name for name, _ in whole[:8]], [name for name, _ in whole[8:]]
    assert first != second and len(set(first)) == len(set(second)) == 8
    assert run(2, range(1, 4)) == whole[4:]


def test_a_crop_that_keeps_no_relation_is_drawn_again(split):
    options = "INPUT.CROP.ENABLED", True, "INPUT.CROP.SIDE_RANGE", [20, 20]
    cfg = config(*options, vocabulary=split.vocabulary)
    assert all(len(sample["graph"].edges) for sample in draws(cfg, split.records[0]))


def test_detectron2s_transforms_move_the_photo_and_its_masks_alike(split):
    words = replace(split.vocabulary, predicates=("on", "on the left of"))
    steps = [T.RandomFlip(1), T.ResizeScale(0.6, 1.2, 128, 128), T.FixedSizeCrop((128, 128))]
    mapper = TrainingMapper(config(vocabulary=words), augmentations=steps)
    # With the PNG as the photo, a pixel's colour is its segment's id.
    record = split.records[0] | {"file_name": split.records[0]["pan_seg_file_name"]}
    global_state = np.random.get_state()[1].copy()

    def ids_of(seed, predicate):
        sample = mapper(record | {"relations": [[0, 1, predicate]]}, np.random.default_rng(seed))
        ids = sample["graph"].masks.pixels
        colours = sample["image"].permute(1, 2, 0).numpy() @ np.array([1, 256, 65536])
        assert ids.shape == (128, 128) and (colours == ids)[ids > 0].mean() > 0.7
        assert not ids[colours == 0x808080].any()  # the padding is void
        return ids

    assert np.array_equal(ids_of(0, 0), ids_of(0, 0))
    assert not np.array_equal(ids_of(0, 0), ids_of(1, 0))
    assert np.array_equal(ids_of(0, 0), ids_of(0, 1)[:, ::-1])  # "left of" is never mirrored
    assert np.array_equal(np.random.get_state()[1], global_state)
