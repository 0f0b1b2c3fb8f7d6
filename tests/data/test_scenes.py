import numpy as np

from psg_blip.data.records import load_split
from psg_blip.data.scenes import PREDICATES, THINGS, draw_scene, write_scenes
from psg_blip.evaluation.prior import score_prior


def test_scenes_are_crowded_sparse_long_tailed_and_beyond_counting(tmp_path):
    write_scenes(tmp_path, train=600, test=200)
    train, test = (
        load_split(tmp_path / "psg/psg.json", tmp_path / "coco", part) for part in ("train", "test")
    )
    for record in train.records + test.records:
        n = len(record["segments_info"])
        assert n >= 8
        assert len(record["relations"]) < n * (n - 1) / 2 / 4
        assert min(segment["area"] for segment in record["segments_info"]) > 50
    counts = np.bincount([p for record in train.records for _, _, p in record["relations"]])
    assert len(counts) == len(PREDICATES) >= 8
    assert counts.max() > 10 * counts.min() > 0
    prior = score_prior(train, test)["single_mask"]
    assert 15 < prior["R@20"] < 60
    assert prior["mR@20"] < 35


def test_predicates_follow_from_the_pixels():
    for seed in range(200):
        _, ids, names, relations = draw_scene(np.random.default_rng(seed))
        for s, o, predicate in relations:
            small = np.argwhere(ids == s + 1)
            large = np.argwhere(ids == o + 1)
            down, across = np.abs(offset := small.mean(0) - large.mean(0))
            gap = max(small[:, 0].min() - large[:, 0].max(), large[:, 0].min() - small[:, 0].max())
            if predicate in ("on", "above", "under", "below"):
                assert down > across
                assert (offset[0] < 0) == (predicate in ("on", "above"))
                assert names[s] not in THINGS or (gap > 4) == (predicate in ("above", "below"))
            elif predicate == "in":
                assert max(down, across) < 10
            else:
                assert across > max(down, 10)


def test_a_third_of_a_sparse_scenes_segments_are_in_no_relation():
    scenes = [draw_scene(np.random.default_rng(seed), sparse=True)[2:] for seed in range(100)]
    related = sum(len({end for s, o, _ in relations for end in (s, o)}) for _, relations in scenes)
    assert abs(related / sum(len(names) for names, _ in scenes) - 2 / 3) < 0.01
