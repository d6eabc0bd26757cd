"""A saved run: its model card, its lack of paths, and loading it from a mock of the hub."""

import hashlib
import shlex
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.cli.train import train
from torchcaps.data import read_dataset
from torchcaps.training import TrainOptions
from torchcaps.training.plan import plan_run

pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore:The model predicts"),
]
TEXTS, COMMIT = ["very salty", "so rude today"], "c" * 40


@pytest.mark.parametrize("start", ["vectors", "backbone", "init"])
def test_no_file_names_a_path_and_another_user_gets_the_same_answers(
    start, reviews_csv, tiny_text, text_run, write_vectors, request, tmp_path, monkeypatch
):
    options = {
        "vectors": lambda: {**tiny_text, "vectors": write_vectors(tmp_path / "v.txt", ["salty"])},
        "backbone": lambda: {"backbone": request.getfixturevalue("bert")},
        "init": lambda: {"init": text_run},
    }[start]()
    trained = torchcaps.train(reviews_csv, out=tmp_path / "run", **options | {"epochs": 1})
    saved = trained.save(tmp_path / "saved")
    for file in saved.iterdir():
        assert tmp_path.parent.name.encode() not in file.read_bytes(), file.name
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    loaded = torchcaps.load(shutil.move(saved, tmp_path / "elsewhere"))
    assert loaded.probabilities(TEXTS).equal(trained.probabilities(TEXTS))
    assert loaded.evaluate(reviews_csv) == torchcaps.load(tmp_path / "run").evaluate()
    with pytest.raises(TorchcapsError, match="give it as DATA"):
        loaded.evaluate()


def test_the_card_has_the_figures_and_a_command_for_the_same_run(bars_folder, tiny, tmp_path):
    options = {**tiny, "epochs": 1, "weight_decay": 0.2, "image_size": 22, "val_fraction": 0.2}
    trained = torchcaps.train(bars_folder, out=tmp_path / "run", seed=3, **options)
    card = (trained.save(tmp_path / "saved") / "README.md").read_text("utf-8")
    assert "# capsnet on bars" in card
    assert f"| test | 101 | {trained.evaluate()['accuracy']:.4f} |" in card
    (line,) = (line for line in card.splitlines() if line.startswith("torchcaps train "))
    given = train.make_context("train", shlex.split(line)[2:]).params
    given.pop("modules", None)
    assert given.pop("data") == "./bars"
    again = TrainOptions.from_keywords(given)
    planned = plan_run(read_dataset(bars_folder, again.data), again)
    assert planned.config.checksum == trained.run.config.checksum


def test_a_card_never_shows_stale_figures_or_replaces_the_users(finished_run, tmp_path):
    classifier, card = torchcaps.load(finished_run), tmp_path / "README.md"
    classifier.save(tmp_path)
    with torch.no_grad():
        classifier.model.conv.weight.mul_(2)
    classifier.save(tmp_path, overwrite=True)
    assert "None were measured" in card.read_text("utf-8")
    card.write_text("my own words")
    with pytest.warns(TorchcapsWarning, match="README.md is kept"):
        classifier.save(tmp_path, overwrite=True)
    assert card.read_text() == "my own words"


@pytest.fixture
def hub(text_run, tmp_path, monkeypatch):
    """Serves the saved run as me/reviews on the loopback address. Gives the files asked for."""
    constants = pytest.importorskip("huggingface_hub.constants")
    saved, asked = torchcaps.load(text_run).save(tmp_path / "saved"), set()
    (saved / "history.csv").unlink()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repository, _, rest = self.path.partition("/resolve/")
            file = saved / rest.rpartition("/")[2]
            asked.add(file.name)
            found = repository == "/me/reviews" and file.is_file()
            content = file.read_bytes() if found else b""
            self.send_response(200 if found else 404)
            if not found:
                known = repository == "/me/reviews"
                self.send_header("X-Error-Code", "EntryNotFound" if known else "RepoNotFound")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_GET = do_HEAD

        def log_message(self, *_): ...

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield asked
        server.shutdown()


def test_a_run_loads_from_the_hub_and_then_from_its_cache(hub, text_run, tmp_path, monkeypatch):
    expected = torchcaps.load(text_run).probabilities(TEXTS)
    loaded = torchcaps.load("hf://me/reviews")
    assert loaded.probabilities(TEXTS).equal(expected)
    assert not {"README.md", "checkpoint.safetensors"} & hub
    assert (loaded.run.path / "model.safetensors").is_symlink()
    assert torchcaps.load(loaded.run.path).probabilities(TEXTS).equal(expected)
    for wrong in ("hf://me/other", "hf://"):
        with pytest.raises(TorchcapsError, match="Cannot download"):
            torchcaps.load(wrong)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert torchcaps.load("hf://me/reviews").probabilities(TEXTS).equal(expected)


def test_links_in_a_cache_may_lead_only_to_its_blobs(hub, tmp_path):
    snapshot = torchcaps.load("hf://me/reviews").run.path
    blob = (snapshot / "model.safetensors").resolve()
    (shared := tmp_path / "cache" / "blobs" / blob.name[:2]).mkdir(parents=True)
    blob.symlink_to(blob.rename(shared / blob.name))
    assert torchcaps.load(snapshot).predict("so very salty") == ["food"]
    blob.unlink()
    blob.symlink_to(tmp_path / "saved" / "model.safetensors")
    with pytest.raises(TorchcapsError, match=r"model\.safetensors is a link"):
        torchcaps.load(snapshot)
