import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

from tests.helpers import ROOT

OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]


def run(*command, cwd=None):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=cwd, env=environment
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(folder):
    """As `pip install git+URL` would build it."""
    source = folder / "source"
    for name in ("psg_blip", "configs", "benchmarks"):
        shutil.copytree(ROOT / name, source / name)
    files = ("psg_blip_cli.py", "setup.py", "pyproject.toml", "README.md", "LICENSE", ".gitignore")
    for name in files:
        shutil.copy(ROOT / name, source)
    commit = "-c user.name=tests -c user.email=tests commit --no-gpg-sign -m tests"
    for command in ("init", "add .", commit):
        run("git", *command.split(), cwd=source)
    url = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--no-cache-dir", url, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


def check_contents(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    wanted = {f"psg_blip/{path.relative_to(ROOT)}" for path in ROOT.glob("configs/**/*.yaml")}
    for path in ROOT.glob("psg_blip/**/*.*"):
        if path.suffix != ".pyc":
            wanted.add(str(path.relative_to(ROOT)))
    assert not wanted - names
    top_level = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert top_level == {"psg_blip", "psg_blip_cli.py"}


def run_the_example(program, scenes, folder):
    """The commands of its README, with two steps of training."""
    project = shutil.copytree(ROOT / "examples/gated_head", folder)
    assert len((project / "gated_head.py").read_text().splitlines()) < 60
    shutil.copytree(scenes, project / "output/demo_scenes")
    block = re.search(r"```sh\n(.*?)```", (project / "README.md").read_text(), re.DOTALL)[1]
    train, score, predict = (shlex.split(line) for line in block.replace("\\\n", "").splitlines())

    run(program, *train[1:], "SOLVER.MAX_ITER", 2, "MODEL.GATED_HEAD.HIDDEN", 24, cwd=project)
    log = run(program, *score[1:], cwd=project)
    assert "mR@20" in log
    assert "predicate_head 6" in (project / "output/gated_head/log.txt").read_text()
    run(program, *predict[1:], cwd=project)
    graph = json.loads((project / "graphs/graphs.jsonl").read_text().splitlines()[-1])
    assert "test0.png" in str(graph) and "test0.png" in (project / "graphs/index.html").read_text()


def test_a_wheel_built_from_a_git_url_works_outside_the_checkout(scenes, tmp_path):
    wheel = build_wheel(tmp_path)
    check_contents(wheel)

    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", programs.parent)
    run(programs / "python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", wheel)
    work = tmp_path / "work"
    work.mkdir()
    where = "import importlib.util; print(importlib.util.find_spec('psg_blip'))"
    assert str(programs.parent) in run(programs / "python", "-c", where, cwd=work)

    options = ["SOLVER.MAX_ITER", 2, "DATASETS.DEMO_ROOT", scenes]
    log = run(programs / "psg-blip", "demo", *options, cwd=work)
    assert "BLIP-2 is untrained" in log and (work / "output/demo/graphs.png").is_file()

    run_the_example(programs / "psg-blip", scenes, tmp_path / "project")
