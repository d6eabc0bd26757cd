"""Named text sets. Downloads come from a server that the test starts, never from a publisher."""

import gzip
import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from torchcaps import TorchcapsError
from torchcaps.data import DataOptions, read_dataset, read_recorded
from torchcaps.data.named import text_set_folder
from torchcaps.data.named_texts import TEXT_SETS

ORIGINAL = b'0 "too  salty\x85 clich\xe9 \n1 \n1 a fine soup\n'


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty data folder, and no mirror to fill it from."""
    for name, text_set in TEXT_SETS.items():
        monkeypatch.setitem(TEXT_SETS, name, replace(text_set, mirrors=()))
    monkeypatch.setenv("TORCHCAPS_DATA", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def served(home, tmp_path, monkeypatch):
    """The file that a local mirror gives for mr."""
    (site := tmp_path / "site").mkdir()
    original = TEXT_SETS["mr"].originals["all"]._replace(md5=hashlib.md5(ORIGINAL).hexdigest())
    (site / original.name).write_bytes(ORIGINAL)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    mirrors = (f"http://127.0.0.1:{server.server_port}/",)
    local = replace(TEXT_SETS["mr"], originals={"all": original}, mirrors=mirrors)
    monkeypatch.setitem(TEXT_SETS, "mr", local)
    yield site / original.name
    server.shutdown()
    server.server_close()


def test_missing_set_is_downloaded_and_converted_once(served, home):
    dataset = read_dataset("mr")
    assert (dataset.source, dataset.labels) == ("mr", ("negative", "positive"))
    served.unlink()
    (table,) = text_set_folder("mr").iterdir()
    assert table == home / "text/mr/all.tsv.gz"
    assert gzip.decompress(table.read_bytes()).decode() == (
        'label\ttext\nnegative\t"too salty… cliché\npositive\t\npositive\ta fine soup\n'
    )
    assert (
        read_recorded("mr", DataOptions(), dataset.reading, None).fingerprint == dataset.fingerprint
    )


def test_other_content_leaves_no_file(served, home):
    served.write_bytes(b"0 something else\n")
    with pytest.raises(TorchcapsError, match=r"wrong checksum.*\nPut all\.tsv\.gz into"):
        read_dataset("mr")
    assert not list((home / "text/mr").iterdir())


@pytest.mark.parametrize(("name", "publisher"), [("agnews", "Zhang"), ("reuters", "Lewis")])
def test_sets_without_a_download_say_what_goes_where(home, name, publisher):
    with pytest.raises(TorchcapsError, match=f"label<TAB>text.*{publisher}") as caught:
        text_set_folder(name)
    assert f"Put train.tsv.gz, test.tsv.gz into {home / 'text' / name}" in str(caught.value)


def test_real_trec(shared_data, monkeypatch):
    monkeypatch.setenv("TORCHCAPS_DATA", str(shared_data))
    dataset = read_dataset("trec")
    assert [len(members) for members in dataset.splits.values()] == [5452, 500]
    assert dataset.labels == tuple(sorted(TEXT_SETS["trec"].class_names))
