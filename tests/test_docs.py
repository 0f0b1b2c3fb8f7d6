"""The manual's Python examples run, and the pages, commands and files that it names exist.

CONTRIBUTING.md says what an example may rely on.
"""

import os
import pkgutil
import re
import shutil
from collections import Counter
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import PIL.Image
import pytest
from markdown_it import MarkdownIt

from psg_blip_cli import COMMANDS
from tests.cli.commands import options_of, shell_commands
from tests.helpers import ROOT, forked, status

SOURCE_FOLDERS = ("psg_blip", "configs", "tools", "benchmarks", "examples", "tests", "docs")
MANUAL = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
OTHER_PAGES = ("CONTRIBUTING.md", "datasets/*.md", "examples/**/*.md", "psg_blip/**/*.md")
PAGES = MANUAL + sorted(
    str(path.relative_to(ROOT)) for pattern in OTHER_PAGES for path in ROOT.glob(pattern)
)
# Tiny models of the last release stand in for those that take long to train.
RELEASED = ROOT / "tests/released/d5cc496"
STAND_INS = {
    "outpainting_demo/predictor": "catq_plus.pth",
    "outpainting_demo/expansion": "expansion.pth",
    "outpainting_demo/layout": "layout.pth",
    "outpainting_demo/image": "image.pth",
    "crf": "crf.pth",
}
SOAK_MARK = re.compile(r"<!--\s*soak\b")


class Block(NamedTuple):
    code: str
    line: int  # of the opening fence, from 1
    is_soak: bool


@cache
def tokens_of(path):
    return MarkdownIt("commonmark").enable("table").parse(path.read_text(encoding="utf-8"))


def inline_tokens(page):
    return [child for token in tokens_of(ROOT / page) for child in token.children or ()]


def inline_code(page):
    return [token.content for token in inline_tokens(page) if token.type == "code_inline"]


def blocks(page, *languages):
    found = []
    previous = ""
    for token in tokens_of(ROOT / page):
        if token.type == "fence" and token.info.strip() in languages:
            found.append(Block(token.content, token.map[0] + 1, bool(SOAK_MARK.match(previous))))
        previous = token.content
    return found


def commands_in(page):
    """The words of each command in the page's shell blocks, and of those within its sentences."""
    scripts = [block.code for block in blocks(page, "sh", "bash")]
    scripts += [code for code in inline_code(page) if re.match(r"psg-blip |make |tools/", code)]
    return [words for script in scripts for words in shell_commands(script)]


def anchors_of(path):
    """The ids that GitHub gives to a page's headings."""
    tokens = tokens_of(path)
    seen = Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(child.content for child in tokens[index + 1].children)
            anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    broken = []
    for token in inline_tokens(page):
        link = token.attrGet("href") or token.attrGet("src")
        if not link or urlsplit(link).scheme:
            continue
        file, _, anchor = unquote(link).partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        has_anchors = target.suffix == ".md"
        if not target.exists() or (anchor and has_anchors and anchor not in anchors_of(target)):
            broken.append(link)
    assert not broken


def test_the_readme_links_to_every_page():
    links = {(token.attrGet("href") or "").split("#")[0] for token in inline_tokens("README.md")}
    assert not [page for page in MANUAL[1:] if page not in links]


def unknown_flags(command, words):
    flags = re.findall(r"(?<![\w-])--[a-z][\w-]*", " ".join(words))
    return [f"{command} {flag}" for flag in flags if flag not in options_of(command)]


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    unknown = []
    for words in commands_in(page):
        if words[0] == "make":
            unknown += [word for word in words[1:] if "=" not in word and word not in targets]
        # A launcher such as torchrun may come first, with flags of its own.
        for index, word in enumerate(words[:-1]):
            name, *arguments = words[index + 1 :]
            if word.endswith("tools/train_net.py"):
                unknown += unknown_flags("train", [name, *arguments])
            elif word == "psg-blip" and name in COMMANDS:
                unknown += unknown_flags(name, arguments)
            elif (
                word == "psg-blip" and index == 0 and name not in ("--help", "--version", "COMMAND")
            ):
                unknown.append(name)
    assert not unknown


@cache
def package_folders():
    return {path.parent.name for path in ROOT.glob("psg_blip/**/__init__.py")}


def is_missing_source(text):
    """Whether the text is the path of a source file that does not exist.

    A path starts at the repository's root or, for a module, at any folder of the package.
    """
    match = re.fullmatch(r"(([\w-]+)/[\w./*-]*)(::?[\w.]+)?", text)
    if not match:
        return False
    path, first_folder, _ = match.groups()
    if first_folder in SOURCE_FOLDERS:
        return not any(ROOT.glob(path))
    if first_folder in package_folders() and path.endswith(".py"):
        return not any(ROOT.glob(f"psg_blip/**/{path}"))
    return False


def is_missing_name(text):
    """Whether the text starts with a dotted name in the package that cannot be imported."""
    match = re.match(r"psg_blip(\.\w+)+", text)
    if not match:
        return False
    try:
        pkgutil.resolve_name(match[0])
    except (ImportError, AttributeError):
        return True
    return False


@pytest.mark.parametrize("page", PAGES)
def test_source_paths_and_python_names_exist(page):
    texts = inline_code(page) + [word for words in commands_in(page) for word in words]
    assert not [text for text in texts if is_missing_source(text) or is_missing_name(text)]


def test_the_pages_that_the_code_names_exist():
    missing = []
    for path in [*ROOT.glob("psg_blip/**/*.py"), *ROOT.glob("configs/**/*.yaml")]:
        for page, anchor in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", path.read_text()):
            if page not in MANUAL or (anchor and anchor not in anchors_of(ROOT / page)):
                missing.append(f"{path.relative_to(ROOT)}: {page}#{anchor}")
    assert not missing


@pytest.fixture
def readers_folder(scenes, trained, tmp_path):
    """The files that an example may use."""
    for name in ("datasets", "output/demo_scenes"):
        shutil.copytree(scenes, tmp_path / name)
    shutil.copytree(scenes / "coco", tmp_path / "coco")
    shutil.copy(scenes / "psg/psg.json", tmp_path)
    shutil.copytree(trained, tmp_path / "output/demo")
    for run, file in STAND_INS.items():
        (tmp_path / "output" / run).mkdir(parents=True)
        shutil.copy(RELEASED / file, tmp_path / "output" / run / "model_final.pth")
    for name in ("configs", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "photos").mkdir()
    for number, name in enumerate(["photo.jpg", "photos/a.jpg", "photos/b.jpg"]):
        PIL.Image.open(scenes / f"coco/images/test{number}.png").save(tmp_path / name, quality=95)
    return tmp_path


def run_blocks(page, code_blocks, folder):
    """Run the blocks as one module. A traceback gives the line in the page."""
    os.chdir(folder)
    namespace = {"__name__": "example"}
    for block in code_blocks:
        exec(compile("\n" * block.line + block.code, ROOT / page, "exec"), namespace)


def example_runs():
    for page in MANUAL:
        all_blocks = blocks(page, "python")
        quick_blocks = [block for block in all_blocks if not block.is_soak]
        if quick_blocks:
            yield pytest.param(page, quick_blocks, id=page)
        if quick_blocks != all_blocks:
            yield pytest.param(page, all_blocks, id=f"{page}-soak", marks=pytest.mark.soak)


@pytest.mark.parametrize(("page", "code_blocks"), list(example_runs()))
def test_python_examples_run(page, code_blocks, readers_folder):
    """Each page has its own process, as examples register datasets and classes."""
    assert status(forked(run_blocks, page, code_blocks, readers_folder)) == 0
