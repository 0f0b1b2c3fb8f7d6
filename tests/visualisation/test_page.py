"""The page of `predict` and `show`, used in Chromium by mouse, keyboard and touch."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from psg_blip.structures import Suggestions, Vocabulary
from psg_blip.visualisation import Gallery
from psg_blip.visualisation import page as page_module
from tests.helpers import graph_of, strips

MARKUP = "<img src=x onerror=\"document.title='ran'\">&amp;</script><!--\u2028$style"
MASKS = strips((0, 5), (5, 10), (10, 20)).repeat(10, 1)
PETS = graph_of([0, 1, 0], MASKS, [(0, 1, 0), (2, 0, 1)])  # cat 1 on dog 2; cat 3 near cat 1


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """A page of three photos: pets, names that look like markup, and tags with a suggestion."""
    gallery = Gallery(tmp_path_factory.mktemp("pets"))
    gallery.add("pets.jpg", PETS)
    odd_names = Vocabulary(("melon", MARKUP), (), (MARKUP, "w" * 200))
    gallery.add(MARKUP, replace(PETS, vocabulary=odd_names))
    suggestions = Suggestions(np.array([3]), np.ones(1), np.array([[3, 0, 2]]), np.ones(1))
    no_edges = PETS.select_edges(slice(0))
    gallery.add("tags.jpg", replace(no_edges, tags={"lawn": 0.75}, suggestions=suggestions))
    return gallery.page.path


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    """A page of 45 thin photos, of which two are embedded. Every third has no relation."""
    gallery = Gallery(tmp_path_factory.mktemp("album"))
    thin = graph_of([0, 1], strips((0, 5), (5, 20)), [(0, 1, 0)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page_module, "MAX_EMBEDDED_PHOTOS", 2)
        for number in range(45):
            gallery.add(f"photo{number}.jpg", thin if number % 3 else thin.select_edges(slice(0)))
    return gallery.page.path


def texts(scope, selector):
    return scope.locator(selector).all_text_contents()


def look_of(mask):
    return mask.evaluate(
        """(path) => {
          const style = getComputedStyle(path);
          return {
            x: path.getBBox().x,
            striped: style.fill.startsWith("url"),
            dashed: style.strokeDasharray !== "none",
          };
        }"""
    )


def point_in_figure(section, share_of_width):
    box = section.locator("figure").bounding_box()
    return box["x"] + share_of_width * box["width"], box["y"] + box["height"] / 2


def test_the_mouse_and_the_keyboard_tell_subject_from_object(open_page, pets):
    tab = open_page(pets)
    section = tab.locator("section").first
    section.locator("ol li").nth(1).hover()
    assert texts(tab, ".label") == ["subject: cat 3", "object: cat 1"]
    assert look_of(tab.locator(".mask.subject")) == {"x": 400, "striped": False, "dashed": False}
    assert look_of(tab.locator(".mask.object")) == {"x": 0, "striped": True, "dashed": True}
    arrow = tab.locator(".arrow")
    assert int(arrow.get_attribute("x1")) > 400 and int(arrow.get_attribute("x2")) < 200

    tab.mouse.move(*point_in_figure(section, 0.4))
    assert texts(tab, ".label") == ["dog 2"]
    assert texts(tab, ".lit") == ["cat 1 on dog 2", "dog 2"]
    tab.mouse.move(0, 0)
    assert tab.locator(".label, .lit, .dimmed").count() == 0

    for _ in range(4):  # the two filters, the title and the first triplet
        tab.keyboard.press("Tab")
    assert texts(tab, ".label") == ["subject: cat 1", "object: dog 2"]
    for _ in range(2):
        tab.keyboard.press("Tab")
    assert texts(tab, ".lit") == ["cat 1 on dog 2", "cat 3 near cat 1", "cat 1"]
    tab.keyboard.press("Escape")
    assert tab.locator(".label").count() == 0


def test_the_filter_counts_and_names_stay_text(open_page, pets):
    tab = open_page(pets)
    marked = tab.locator("section").nth(1)
    marked.locator("ol li").first.hover()
    expect(tab.locator(".label.object")).to_have_count(1)
    assert marked.locator("h2").text_content() == MARKUP
    assert texts(marked, ".lit") == [f"melon 1 {MARKUP} {MARKUP} 2"]
    assert tab.locator(".label.object").text_content() == f"object: {MARKUP} 2"
    assert tab.locator("img").count() == 0 and tab.title() == "Scene graphs"
    assert (pets.parent / marked.locator("a").get_attribute("href")).is_file()
    assert texts(tab, "#count") == ["3 of 3 photos, 4 triplets"]

    for typed, rows, count in (
        ("CAT on", ["cat 1 on dog 2"], "1 of 3 photos, 1 triplet"),
        ("near 3", ["cat 3 near cat 1"], "1 of 3 photos, 1 triplet"),
        ("law", ["lawn 0.75"], "1 of 3 photos, 0 triplets"),
        ("sky over", ["suggested: sky 4 over cat 1"], "1 of 3 photos, 0 triplets"),
        ("elon", [], "0 of 3 photos, 0 triplets"),
    ):
        tab.fill("[name=words]", typed)
        assert texts(tab, "li") == rows and texts(tab, "#count") == [count]
        assert tab.get_by_text("Nothing matches").is_visible() == (not rows)
    tab.get_by_text("Clear the filters").click()
    assert tab.locator("section").count() == 3
    tab.fill("[name=photo]", "AGS.j")
    assert texts(tab, "h2") == ["tags.jpg"]


def test_a_phone_fits_the_page_and_taps_work(open_page, pets):
    tab = open_page(pets, phone=True)
    assert tab.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [360, 360]
    section = tab.locator("section").first
    section.locator("ol li").first.tap()
    assert texts(tab, ".label") == ["subject: cat 1", "object: dog 2"]
    figure = section.locator("figure").bounding_box()
    upper, lower = (label.bounding_box() for label in tab.locator(".label").all())
    assert upper["y"] + upper["height"] <= lower["y"] and upper["x"] >= figure["x"]

    tab.touchscreen.tap(*point_in_figure(section, 0.8))
    assert texts(tab, ".label") == ["cat 3"]
    assert texts(tab, ".lit") == ["cat 3 near cat 1", "cat 3"]
    tab.locator("#help").tap()
    assert tab.locator(".label").count() == 0


@pytest.mark.parametrize("phone", [False, True])
def test_going_back_keeps_the_filter_the_page_and_the_place(open_page, album, phone):
    tab = open_page(album, phone)
    tab.fill("[name=words]", "on")
    tab.click("#next")
    link = tab.get_by_role("link", name="photo40.jpg")
    link.scroll_into_view_if_needed()
    place = link.bounding_box()
    assert tab.evaluate("scrollY") > 100

    link.click()
    tab.wait_for_url("**/0041_photo40.png")
    tab.go_back()
    expect(tab.locator("[name=words]")).to_have_value("on")
    assert texts(tab, "#count") == ["30 of 45 photos, 30 triplets"]
    assert tab.input_value("#page-number") == "2"
    assert link.bounding_box() == pytest.approx(place, abs=1)
    expect(tab.locator("section", has=link).locator(".mask")).to_have_count(2)


def test_a_page_without_its_folder_shows_its_first_photos(open_page, album, tmp_path):
    shutil.copy(album, tmp_path)
    sections = open_page(tmp_path / "index.html").locator("section")
    expect(sections.nth(1).locator(".mask")).to_have_count(2)
    expect(sections.nth(2)).to_contain_text("index_files/0003.js is missing")
