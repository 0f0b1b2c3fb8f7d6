"""How the segmenter's classes become a dataset's, on a scene that is worked out on paper."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch

from psg_blip.data.coco import COCO
from psg_blip.modeling.context_crf.patch_classifier import PatchClassifier, coco_namesakes
from psg_blip.modeling.pretrained.dinov2 import FEATURE_DIM
from psg_blip.segmenters.adapted import AdaptedSegmenter
from psg_blip.segmenters.networks import PhotoFeatures, Things
from psg_blip.segmenters.new_things import find_new_things
from psg_blip.structures import Vocabulary

LAB = Vocabulary(("Person", "worker", "car", "mouse"), ("sky", "field", "floor"), ("on",))


def test_a_class_is_cocos_if_it_has_its_name_and_kind():
    words = Vocabulary(("Traffic_Light", "tree", "cat", "Cat"), ("sky", "wall brick"), ())
    names = [COCO.classes[label] if label >= 0 else None for label in coco_namesakes(words)]
    assert names == ["traffic light", None, "cat", None, "sky-other-merged", "wall-brick"]


def segment(found_things, found_stuff, shown, relearn=(), vocabulary=LAB):
    """The names of the segments of a photo that is a row of bands, each of four patches.

    DETR finds the first bands as `found_things`, and the stuff head sees the others as
    `found_stuff`. The patch classifier sees all the bands as `shown`, where None is background.
    """
    bands = np.repeat(np.arange(len(shown)), 4)
    things = Things(
        segments=np.tile(np.repeat((bands + 1) * (bands < len(found_things)), 8), (32, 1)),
        labels=np.array([COCO.classes.index(name) for name in found_things], int),
        scores=np.ones(len(found_things)),
    )
    things = things._replace(segments=things.segments.astype(np.uint8))
    outputs = np.array([53] * len(found_things) + [COCO.stuff.index(name) for name in found_stuff])
    stuff_probs = np.tile(np.eye(54, dtype=np.float32)[outputs[bands]], (4, 1, 1))
    head = SimpleNamespace(probabilities=lambda patches: stuff_probs.copy())

    classifier = PatchClassifier(vocabulary)
    classifier.mark_as_new(relearn)
    classifier.bias.zero_()
    one_hot = torch.eye(len(vocabulary.classes) + 1, FEATURE_DIM)
    classifier.weight.copy_(20 * one_hot)
    labels = np.array([[*vocabulary.classes, None].index(name) for name in shown])
    patches = one_hot[labels[bands]].expand(4, -1, -1)

    photo = np.zeros((*things.segments.shape, 3), np.uint8)
    sample = {"photo": photo, "height": photo.shape[0], "width": photo.shape[1]}
    segmenter = AdaptedSegmenter(SimpleNamespace(box_segmenter=None), head, classifier)
    return segmenter.segment_features(sample, PhotoFeatures(things, patches, [None])).class_names()


def test_a_thing_takes_a_new_name_or_keeps_its_own_and_goes_if_it_has_neither():
    found = ["person", "person", "person", "truck", "dog"]
    shown = ["worker", None, "car", "car", None]
    assert segment(found, [], shown) == ["worker", "Person", "Person", "car"]


def test_stuff_is_kept_or_renamed_or_dropped():
    found = ["sky-other-merged", "grass-merged", "floor-wood", "sea"]
    assert segment([], found, [None, "field", "floor", None]) == ["sky", "field", "floor"]


def test_a_dataset_may_have_only_things_or_only_stuff():
    scene = ["car"], ["sky-other-merged"], [None, None]
    assert segment(*scene, vocabulary=replace(LAB, stuff=())) == ["car"]
    assert segment(*scene, vocabulary=replace(LAB, things=())) == ["sky"]


def test_the_segmenter_is_not_asked_about_a_class_that_is_learnt_again():
    scene = ["mouse"], ["sky-other-merged"], [None, None]
    assert segment(*scene) == ["mouse", "sky"]
    assert segment(*scene, relearn=["mouse", "sky"]) == []


def test_two_touching_things_of_one_class_are_told_apart_and_neither_is_a_part():
    """SAM offers a thing's top row, the thing and the whole photo. The class covers both things."""
    things = np.zeros((2, 40, 80), bool)
    things[0, 10:30, 10:40] = True
    things[1, 10:30, 40:60] = True

    def decode_point(embedding, point):
        thing = things[int(point[0] >= 0.5)]
        masks = np.array([thing & (np.arange(40) < 15)[:, None], thing, np.ones_like(thing)])
        return np.where(masks, 9, -9).astype(np.float32), np.ones(3)

    probs = 0.9 * things.any(0)[::5, ::5, None].astype(np.float32)
    sam = SimpleNamespace(decode_point=decode_point)
    found = find_new_things(sam, [], probs, np.zeros((40, 80), bool))
    assert np.array_equal(found.segments, things[0] + 2 * things[1])
    assert np.allclose(found.scores, 0.9)
    assert len(find_new_things(sam, [], probs, is_found=things[0]).labels) == 1
