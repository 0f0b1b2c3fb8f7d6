import numpy as np

from psg_blip.segmenters.stuff_masks import add_stuff
from psg_blip.segmenters.thing_masks import stack_things, thing_mask

SIZE = (120, 160)
WHOLE = np.array([0, 0, 1, 1.0])


def rectangle(top, bottom, left, right):
    mask = np.zeros(SIZE, bool)
    mask[top:bottom, left:right] = True
    return mask


def logits_of(mask):
    return np.where(mask, 9, -9).astype(np.float32)


def test_specks_and_pinholes_go_but_a_wheels_opening_and_a_second_part_stay():
    clean = rectangle(10, 90, 10, 90) & ~rectangle(20, 65, 20, 65) | rectangle(10, 50, 100, 130)
    dirty = clean & ~rectangle(70, 73, 70, 73) | rectangle(110, 113, 150, 153)
    assert np.array_equal(thing_mask(logits_of(dirty), WHOLE, SIZE), clean)


def test_a_mask_stays_near_its_box():
    mask = thing_mask(logits_of(rectangle(0, 120, 0, 160)), WHOLE / 2, SIZE)
    assert mask[:60, :80].all() and not mask[66:].any() and not mask[:, 87:].any()


def test_the_smaller_thing_lies_on_top_and_a_duplicate_goes():
    table, cup = rectangle(20, 100, 20, 140), rectangle(40, 60, 40, 60)
    table_again = rectangle(20, 101, 20, 140)
    segments = stack_things([table, cup, table_again], SIZE)
    assert np.array_equal(segments, np.where(cup, 2, table))


def test_a_crack_between_two_things_is_closed_and_a_wide_gap_is_not():
    masks = [rectangle(0, 120, 0, 40), rectangle(0, 120, 42, 90), rectangle(0, 120, 100, 160)]
    row = [1] * 41 + [2] * 49 + [0] * 10 + [3] * 60
    assert stack_things(masks, SIZE).tolist() == [row] * 120


def test_stuff_reaches_the_things_and_follows_the_photos_edge():
    """The patches are 10 pixels wide, the horizon is at 54, and the head sees a halo of "thing"."""
    photo = np.full((*SIZE, 3), 220, np.uint8)
    photo[54:] = 40
    probs = np.full((12, 16, 4), 0.01, np.float32)
    probs[:5, :, 0] = probs[6:, :, 1] = 0.97
    probs[5, :, :2] = 0.39, 0.59
    probs[8:11, 3:6] = 0.01, 0.3, 0.01, 0.68
    probs[1, 12] = 0.01, 0.01, 0.97, 0.01  # a speck of a third class
    thing = rectangle(83, 107, 33, 57)

    segments, classes, scores = add_stuff(thing.astype(np.uint8), 1, probs, photo)

    expected = np.where(thing, 1, np.where(np.arange(120)[:, None] < 54, 2, 3))
    assert classes.tolist() == [0, 1] and (scores > 0.9).all()
    assert np.array_equal(segments, expected)
