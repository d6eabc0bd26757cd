"""Named data sets. Downloads come from a server that the test starts, never from a publisher."""

import gzip
import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import read_dataset
from torchcaps.data.named import NAMED, PublishedIdx

FILES = [
    f"{split}-{role}-ubyte.gz"
    for split in ("train", "t10k")
    for role in ("images-idx3", "labels-idx1")
]


@pytest.fixture
def published(tmp_path, write_bars, monkeypatch):
    """A data set whose first mirror has nothing, and whose second serves `tmp_path/site/good`."""
    site = write_bars(tmp_path / "site" / "good")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site.parent))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr("torchcaps.data.download._RETRIES", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TORCHCAPS_DATA", str(tmp_path / "home"))
    yield PublishedIdx(
        name="bars",
        mirrors=tuple(f"http://127.0.0.1:{server.server_port}/{end}/" for end in ("gone", "good")),
        md5s=tuple(
            hashlib.md5(gzip.decompress((site / name).read_bytes())).hexdigest() for name in FILES
        ),
        class_names=("top", "middle", "bottom"),
    )
    server.shutdown()
    server.server_close()


def test_missing_files_are_downloaded_once(published, tmp_path):
    dataset = published()
    assert (dataset.source, dataset.labels) == ("bars", ("top", "middle", "bottom"))
    assert {path.name for path in (tmp_path / "home/bars").iterdir()} == set(FILES)
    assert replace(published, mirrors=())().fingerprint == dataset.fingerprint


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: gzip.compress(b"other"), "wrong checksum"),
        (lambda content: content[:100], "truncated"),
    ],
)
def test_bad_download_leaves_no_file_and_says_what_goes_where(published, tmp_path, spoil, message):
    served = tmp_path / "site/good" / FILES[2]
    served.write_bytes(spoil(served.read_bytes()))
    with pytest.raises(TorchcapsError, match=message) as caught:
        published()
    assert f"Put {FILES[2]}, {FILES[3]} into {tmp_path / 'home/bars'}" in str(caught.value)
    assert {path.name for path in (tmp_path / "home/bars").iterdir()} == set(FILES[:2])


def test_system_folder_spares_the_download(published, tmp_path):
    assert len(replace(published, mirrors=(), system_folder=tmp_path / "site/good")()) == 221
    assert not (tmp_path / "home").exists()


def test_other_content_under_the_name_gets_a_warning(published, tmp_path, write_bars):
    write_bars(tmp_path / "home/bars", seed=1)
    with pytest.warns(TorchcapsWarning, match="Not the published bars"):
        published()


def test_digits_and_a_folder_of_that_name(tmp_path, monkeypatch, write_bars):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "digits").mkdir()
    assert read_dataset("digits").inputs.shape == (1797, 1, 8, 8)
    write_bars(tmp_path / "digits")
    assert len(read_dataset("digits")) == 221


@pytest.mark.filterwarnings("error")
def test_real_mnist(shared_data, monkeypatch):
    monkeypatch.setenv("TORCHCAPS_DATA", str(shared_data))
    dataset = replace(NAMED["mnist"], mirrors=())()
    assert [len(members) for members in dataset.splits.values()] == [60_000, 10_000]
    assert dataset.targets[:5].tolist() == [5, 0, 4, 1, 9]


@pytest.mark.filterwarnings("error")
def test_real_fashion_mnist(tmp_path, monkeypatch):
    if not NAMED["fashion-mnist"].system_folder.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    monkeypatch.setenv("TORCHCAPS_DATA", str(tmp_path))
    dataset = replace(NAMED["fashion-mnist"], mirrors=())()
    assert dataset.labels[dataset.targets[0]] == "Ankle boot"
