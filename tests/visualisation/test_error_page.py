"""The error page, in Chromium, on a case that is worked out by hand."""

from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect

from psg_blip import PsgError, SceneGraph
from psg_blip.evaluation.causes import explain
from psg_blip.evaluation.error_page import ErrorPage
from tests.helpers import WORDS, graph_of, strips

CAT, DOG, GRASS, SKY = range(4)
ON, NEAR, OVER = range(3)
K = 2


def masks(*spans):
    return strips(*spans).repeat(10, 1)


TRUTH = graph_of(
    [CAT, DOG, GRASS, SKY, CAT],
    masks((0, 4), (4, 8), (8, 12), (12, 16), (16, 20)),
    [(0, 2, ON), (1, 2, ON), (0, 1, NEAR), (1, 0, NEAR), (3, 2, OVER), (4, 2, ON)],
)
# Its nodes are in another order. It calls the sky a dog, and lacks the second cat.
PREDICTION = graph_of(
    [GRASS, DOG, CAT, DOG],
    masks((8, 12), (4, 8), (0, 4), (12, 16)),
    [(1, 0, OVER), (1, 0, NEAR), (2, 0, ON), (2, 1, NEAR)],
)
TRUE_ROWS = [
    "cat 1 on grass 3 hit rank 2",
    "dog 2 on grass 3 wrong predicate predicted as “over”, rank 1",
    "cat 1 near dog 2 right, but ranked below K rank 3",
    "dog 2 near cat 1 pair not proposed",
    "sky 4 over grass 3 found with the wrong class subject predicted as “dog”",
    "cat 5 on grass 3 subject or object not found no match for the subject",
]


def record_of(image_id, folder):
    return {"image_id": image_id, "file_name": str(folder / "a.png"), "height": 10, "width": 20}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """A page of three images, whose recalls are 1/6, 1 and 0."""
    folder = tmp_path_factory.mktemp("errors")
    PIL.Image.new("RGB", (20, 10), "green").save(folder / "a.png")
    easy = TRUTH.select_edges(slice(1))
    images = {
        "mixed": (PREDICTION, TRUTH),
        "perfect": (easy, easy),
        "missing": (SceneGraph.empty(WORDS, (10, 20)), easy),
    }
    with ErrorPage(folder / "page", K, title="<i>run</i>") as page:
        for image_id, (prediction, truth) in images.items():
            page.add(record_of(image_id, folder), prediction, truth, explain(prediction, truth, K))
    return page.path


def texts(scope, selector):
    return scope.locator(selector).all_text_contents()


def test_each_true_triplet_has_its_cause_and_its_counterpart(open_page, errors):
    tab = open_page(errors)
    assert tab.title() == "<i>run</i> (top 2, single_mask)" and tab.locator("i").count() == 0
    section = tab.locator("section").first
    truth, prediction = section.locator(".list").all()
    assert texts(truth, "ol li") == TRUE_ROWS
    assert texts(prediction, "ol li") == ["1dog 2 over grass 1", "2cat 3 on grass 1 hit"]
    left, right = (figure.bounding_box() for figure in section.locator("figure").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]

    both_cats = ["subject: cat 1", "object: grass 3", "subject: cat 3", "object: grass 1"]
    for side, row in ((truth, 0), (prediction, 1)):
        side.locator("ol li").nth(row).hover()
        assert texts(tab, ".label") == both_cats
        assert texts(tab, ".lit") == [TRUE_ROWS[0], "2cat 3 on grass 1 hit"]
    truth.locator("ol li").last.focus()
    assert texts(tab, ".label") == ["subject: cat 5", "object: grass 3", "object: grass 1"]

    tab.select_option("[name=order]", "lowest")
    recalls = ["R@2 = 0% (0 of 1)", "R@2 = 17% (1 of 6)", "R@2 = 100% (1 of 1)"]
    assert texts(tab, "h2 small") == recalls
    tab.select_option("[name=order]", "highest")
    assert texts(tab, "h2 small") == recalls[::-1]


def test_the_menus_filter_together_on_a_phone(open_page, errors):
    tab = open_page(errors, phone=True)
    assert tab.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [360, 360]
    for menu, choice, count in (
        ("predicate", "on", "3 of 3 photos, 5 true triplets"),
        ("class", "cat", "3 of 3 photos, 4 true triplets"),
        ("outcome", "wrong predicate", "0 of 3 photos, 0 true triplets"),
        ("outcome", "any miss", "2 of 3 photos, 2 true triplets"),
    ):
        tab.select_option(f"[name={menu}]", choice)
        assert texts(tab, "#count") == [count]
    tab.reload()
    assert texts(tab, "#outcomes") == ["subject or object not found: 2"]
    row = tab.locator("ol li").first
    assert row.text_content() == TRUE_ROWS[-1]
    row.tap()
    expect(tab.locator(".label")).to_have_count(3)
    for label in tab.locator(".label").all():
        expect(label).to_be_in_viewport()


def test_overlapping_masks_and_a_missing_photo(open_page, tmp_path, capsys):
    spans = (16, 20), (0, 4), (0, 12), (8, 12)  # the first is in no edge
    unmerged = graph_of([SKY, CAT, DOG, GRASS], masks(*spans), [(2, 3, ON), (1, 3, ON)])
    prediction = replace(PREDICTION, unmerged=unmerged)
    truth = TRUTH.select_edges(slice(1))
    with ErrorPage(tmp_path / "page", K, "openpsg") as page:
        outcomes = explain(prediction, truth, K, "openpsg")
        page.add(record_of("1", tmp_path), prediction, truth, outcomes)
    assert "1 images without their photos" in capsys.readouterr().err

    tab = open_page(page.path)
    tab.locator("ol li").first.focus()
    figure = tab.locator("figure").last
    assert texts(figure, ".label") == ["subject: cat 1", "object: grass 3"]
    spans = figure.locator(".mask").evaluate_all(
        "(all) => all.map((path) => [path.getBBox().x, path.getBBox().width + 1])"
    )
    assert (np.array(spans) / 40).tolist() == [[0, 12], [0, 4], [8, 4]]  # the largest lies lowest


def test_a_failed_scoring_leaves_no_page_and_a_used_folder_is_refused(tmp_path):
    with pytest.raises(PsgError, match="bad line"), ErrorPage(tmp_path):
        raise PsgError("bad line")
    assert not list(tmp_path.iterdir())

    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(PsgError, match="in use"):
        ErrorPage(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
