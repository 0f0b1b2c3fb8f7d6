from itertools import islice

import numpy as np
import pytest

from psg_blip import PsgError
from psg_blip.data.sampler import RepeatFactorTrainingSampler, TrainingSampler, endless_batches
from tests.helpers import config


class Given(TrainingSampler):
    def repeat_factors(self, cfg, records):
        return records


def test_repeat_factors_on_paper():
    predicates = [[0]] * 13 + [[0, 1]] * 2 + [[0, 1, 1, 2]]  # in 16, 3 and 1 of 16 images
    records = [{"relations": [[0, 1, p] for p in some]} for some in predicates]
    sampler = RepeatFactorTrainingSampler(config("DATALOADER.REPEAT_THRESHOLD", 0.75), records)
    assert sampler.repeats[[0, 13, 15]] == pytest.approx([1, 2, 12**0.5])


def test_an_epoch_takes_each_record_as_often_as_it_asks():
    repeats = [1, 1.3, 0, 2.5, 1.2]
    sampler = Given(config(), repeats)
    counts = np.array([np.bincount(sampler.order(epoch), minlength=5) for epoch in range(2000)])
    assert (abs(counts - repeats) < 1).all() and counts.mean(0) == pytest.approx(repeats, abs=0.04)


@pytest.mark.parametrize("repeats", [[0, 0], [-1, 3], [1, np.nan], [[1], [1]]])
def test_senseless_repeat_factors_are_refused(repeats):
    with pytest.raises(PsgError, match="Given.repeat_factors must give"):
        Given(config(), repeats)


@pytest.mark.parametrize(("wide", "tall"), [(74, 29), (40, 1), (3, 2), (24, 16)])
def test_grouping_keeps_each_epochs_records_and_mixes_only_at_its_end(wide, tall):
    groups = np.array([True] * wide + [False] * tall)
    size = len(groups)
    sampler = TrainingSampler(config(), [{}] * size)
    batches = np.array(list(islice(endless_batches(sampler, 8, groups), size)))  # 8 epochs
    assert (np.sort(batches.reshape(8, size)) == np.arange(size)).all()

    is_mixed = groups[batches].any(1) != groups[batches].all(1)
    left_in_epoch = size - 8 * np.flatnonzero(is_mixed) % size
    assert (left_in_epoch <= 14).all()  # up to 7 of each group fill no batch
    assert is_mixed.any() == bool(wide % 8 or tall % 8)


def test_one_group_keeps_the_samplers_order():
    sampler = TrainingSampler(config(), [{}] * 11)
    batches = islice(endless_batches(sampler, 4, [True] * 11), 11)
    assert sum(batches, []) == [index for epoch in range(4) for index in sampler.order(epoch)]
