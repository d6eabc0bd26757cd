"""Transfers that fail halfway, from a server that the test starts."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from torchcaps import TorchcapsError
from torchcaps.data.download import download

CONTENT = bytes(range(250)) * 4


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Downloads by a plan: for each request, how many bytes it gets, or 503."""
    plan = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            step = plan.pop(0)
            self.send_response(503 if step == 503 else 200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(CONTENT[:step])

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)

    def run(*steps):
        plan[:] = steps
        url = f"http://127.0.0.1:{server.server_port}/a.bin"
        download([url], tmp_path / "a.bin", hashlib.md5(CONTENT).hexdigest())

    yield run
    server.shutdown()
    server.server_close()


def test_a_cut_transfer_is_tried_again(fetch, tmp_path):
    fetch(300, 503, 1000)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.bin": CONTENT}


@pytest.mark.parametrize(("step", "cause"), [(300, "Connection broken"), (503, "503")])
def test_a_failure_is_named_and_leaves_nothing(fetch, tmp_path, step, cause):
    with pytest.raises(TorchcapsError, match=rf"Could not download a\.bin.*{cause}"):
        fetch(step, step, step)
    assert not list(tmp_path.iterdir())


def test_the_limit(fetch, tmp_path, monkeypatch):
    monkeypatch.setattr("torchcaps.data.download.MAX_BYTES", 999)
    with pytest.raises(TorchcapsError, match="far larger than expected"):
        fetch(1000)
    assert not list(tmp_path.iterdir())
