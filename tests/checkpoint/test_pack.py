import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from safetensors.torch import load_file

from psg_blip import Predictor, PsgError
from psg_blip.checkpoint import save_checkpoint
from psg_blip.formats.graphs.writer import encode_graph
from tests.helpers import labelled_model, psg_blip, python, stored


@pytest.fixture(scope="module")
def packed(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed") / "model"
    psg_blip("pack", trained / "model_final.pth", "--output", folder)
    return folder


def line(weights, scenes):
    graph = Predictor(weights, "cpu", threshold=0)(scenes / "coco/images/test0.png")
    assert len(graph.labels)
    return encode_graph(graph, "a", None)


def test_a_packed_model_has_the_same_tensors_and_graph(packed, trained, scenes):
    names = {path.name for path in packed.iterdir()}
    assert names == {"model.safetensors", "config.json", "vocabulary.json", "README.md"}
    state = stored(trained / "model_final.pth")["model"]
    torch.testing.assert_close(load_file(packed / "model.safetensors"), dict(state), atol=0, rtol=0)
    assert line(packed, scenes) == line(trained / "model_final.pth", scenes)


def test_no_path_of_the_authors_machine_is_packed(split, glove, tmp_path):
    secret = tmp_path / "secret"
    shutil.copy(glove, secret)
    cfg, model = labelled_model(
        split, "MODEL.META_ARCHITECTURE", "CRF", "MODEL.LABELS.VECTORS", secret
    )
    cfg.OUTPUT_DIR = cfg.DATASETS.ANNOTATIONS = cfg.DATASETS.DEMO_ROOT = str(secret)
    cfg.MODEL.WEIGHTS = cfg.MODEL.TIMM.WEIGHTS = cfg.MODEL.BLIP2.WEIGHTS = str(secret)
    cfg.MODEL.BLIP2.VIT_WEIGHTS = cfg.MODEL.BLIP2.TOKENIZER = str(secret)
    save_checkpoint(tmp_path / "a.pth", model, cfg)
    psg_blip("pack", tmp_path / "a.pth", "--output", tmp_path / "out")
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "out").iterdir())


def test_a_hub_name_loads_from_a_hub(packed, scenes, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            assert self.path.startswith("/lab/model/resolve/")
            content = (packed / self.path.rsplit("/", 1)[1]).read_bytes()
            self.send_response(200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    code = "import sys, psg_blip; print(psg_blip.Predictor('lab/model', threshold=0)(sys.argv[1]))"
    photo = scenes / "coco/images/test0.png"
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        result = python(
            "-c", code, photo, HF_ENDPOINT=address, HF_HUB_CACHE=tmp_path, no_proxy="127.0.0.1"
        )
        hub.shutdown()
    assert result.stdout == f"{Predictor(packed, threshold=0)(photo)}\n"


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda content: content[:-9], "model.safetensors as weights"),
        ("vocabulary.json", lambda content: b"[", "cannot read .*vocabulary.json"),
        ("config.json", lambda content: b"{}", "not written by `psg-blip pack`"),
        (
            "config.json",
            lambda content: json.dumps(json.loads(content) | {"version": 9}).encode(),
            "format version 9",
        ),
    ],
)
def test_a_damaged_folder_is_refused(packed, tmp_path, name, damage, message):
    folder = shutil.copytree(packed, tmp_path / "model")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(PsgError, match=message):
        Predictor(folder, "cpu")


def test_packing_replaces_nothing(packed, trained):
    with pytest.raises(SystemExit, match="in use"):
        psg_blip("pack", trained / "model_final.pth", "--output", packed)
