import hashlib
import os
import pickle
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch

from psg_blip import PsgError
from psg_blip.utils.weight_files import local_file, read_tensors

BODY = pickle.dumps({"model": {"w": np.arange(3.0)}})


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            self.send_response(404 if httpd.fault == "missing" else 200)
            if httpd.fault != "cut unseen":
                self.send_header("Content-Length", str(len(BODY)))
            self.send_header(
                "Content-Type", "text/html" if httpd.fault == "page" else "application/octet-stream"
            )
            self.end_headers()
            self.wfile.write(
                {"cut": BODY[:20], "cut unseen": BODY[:20], "changed": BODY[::-1]}.get(
                    httpd.fault, BODY
                )
            )

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests = 0
        httpd.fault = None
        httpd.url = f"http://127.0.0.1:{httpd.server_port}/model_final_{hashlib.md5(BODY).hexdigest()[:6]}.pkl"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_a_download_shows_progress_and_is_cached(server, capsys):
    assert [read_tensors(server.url)["w"].tolist() for _ in range(2)] == [[0, 1, 2]] * 2
    assert server.requests == 1
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["cut", "changed", "missing", "page"])
def test_a_failed_download_is_not_cached(server, fault):
    server.fault = fault
    with pytest.raises(PsgError, match="cannot download .* give its path"):
        local_file(server.url)
    server.fault = None
    assert local_file(server.url).read_bytes() == BODY


@pytest.mark.parametrize("module", [b"numpy.core", b"numpy._core"])
def test_pickles_of_numpy_1_and_2(tmp_path, module):
    data = pickle.dumps({"model": {"w": np.arange(3.0)}}, protocol=2)
    assert b"numpy._core.multiarray" in data
    (tmp_path / "m.pkl").write_bytes(data.replace(b"numpy._core", module))
    assert read_tensors(str(tmp_path / "m.pkl"))["w"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["m.pkl", "m.pth"])
def test_a_file_that_asks_for_another_object_is_refused(tmp_path, name):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with (tmp_path / name).open("wb") as file:
        (pickle.dump if name == "m.pkl" else torch.save)({"model": MakesAFolder()}, file)
    with pytest.raises(PsgError, match="mkdir"):
        read_tensors(str(tmp_path / name))
    assert not (tmp_path / "made").exists()


def test_a_download_cut_with_no_length_given_is_not_kept(server):
    server.fault = "cut unseen"
    url = server.url.replace("model_final", "other")
    with pytest.raises(PsgError, match="cannot read .* give its path"):
        read_tensors(url)
    server.fault = None
    assert read_tensors(url)["w"].tolist() == [0, 1, 2]


def test_an_array_of_objects_is_refused(tmp_path):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps({"model": {"w": np.array([None])}}))
    with pytest.raises(PsgError, match="only numbers"):
        read_tensors(str(tmp_path / "m.pkl"))
