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
    plan, starts, ranges = [], [], [True]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            step = plan.pop(0)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * ranges[0]
            starts.append(start)
            self.send_response(503 if step == 503 else 206 if start else 200)
            self.send_header("Content-Length", str(len(CONTENT) - start))
            self.end_headers()
            self.wfile.write(CONTENT[start : start + step])

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("torchcaps.data.download._PAUSE_SECONDS", 0)

    def run(*steps, resumes=True):
        plan[:], starts[:], ranges[0] = steps, [], resumes
        url = f"http://127.0.0.1:{server.server_port}/a.bin"
        download([url], tmp_path / "a.bin", hashlib.md5(CONTENT).hexdigest())
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.bin": CONTENT}
        return starts

    yield run
    server.shutdown()
    server.server_close()


def test_a_cut_transfer_goes_on_where_it_stopped(fetch):
    assert fetch(300, 503, 300, 1000) == [0, 300, 300, 600]


def test_a_server_without_ranges_starts_again(fetch):
    assert fetch(300, 1000, resumes=False) == [0, 0]


def test_it_is_reported_as_cut_and_a_later_call_resumes(fetch, tmp_path):
    with pytest.raises(TorchcapsError, match="transfer was cut after 300 bytes"):
        fetch(300, 0, 0, 0)
    assert not (tmp_path / "a.bin").exists()
    assert fetch(1000) == [300]
