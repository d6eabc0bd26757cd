"""What other programs do to a run's files."""

import shutil
from pathlib import Path

import pytest

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning

pytestmark = pytest.mark.usefixtures("reference_backend")


def test_damaged_weights_get_the_advice_that_repairs_them(run_copy, bars_folder):
    whole = (run_copy / "model.safetensors").read_bytes()
    (run_copy / "model.safetensors").write_bytes(whole[:-9])
    with pytest.raises(TorchcapsError, match="resume=True") as caught:
        torchcaps.load(run_copy)
    assert "overwrite" not in str(caught.value)
    torchcaps.train(bars_folder, out=run_copy, resume=True)
    assert (run_copy / "model.safetensors").read_bytes() == whole


def test_git_may_turn_the_line_ends_into_crlf(text_run, tmp_path):
    run = shutil.copytree(text_run, tmp_path / "run")
    for name in ("vocabulary.txt", "config.json", "history.csv"):
        lines = (run / name).read_bytes().splitlines()
        (run / name).write_bytes(b"".join(line + b"\r\n" for line in lines))
    texts = ["very salty", "so rude"]
    assert torchcaps.load(run).scores(texts).equal(torchcaps.load(text_run).scores(texts))


def test_a_history_that_is_open_in_a_spreadsheet(bars_folder, tiny, tmp_path, monkeypatch):
    """Windows lets no such file be replaced."""
    history, replace = tmp_path / "history.csv", Path.replace

    def held_open(self, target):
        if target == history and history.exists():
            raise PermissionError(13, "Access is denied")
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.warns(TorchcapsWarning, match="history.csv"):
        patch.setattr("torchcaps.training.loop.SAVE_SECONDS", 0)
        patch.setattr(Path, "replace", held_open)
        assert torchcaps.train(bars_folder, out=tmp_path, epochs=2, **tiny).run.published().finished
    assert len(history.read_text().splitlines()) == 2
    torchcaps.train(bars_folder, out=tmp_path, resume=True)
    assert len(history.read_text().splitlines()) == 3
