"""A file is replaced only if it is what the same command wrote, unchanged."""

import pytest

from torchcaps.errors import TorchcapsError, TorchcapsWarning
from torchcaps.staging import replacing


def write(path, text, command="predict"):
    with replacing(path, command) as file:
        file.write_text(text)


def test_our_own_file_is_replaced_even_after_a_move(tmp_path):
    write(tmp_path / "a.csv", "first")
    moved = (tmp_path / "a.csv").rename(tmp_path / "b.csv")
    write(moved, "second")
    assert moved.read_text() == "second" and list(tmp_path.iterdir()) == [moved]


@pytest.mark.parametrize(("found", "command"), [("firsT", "predict"), ("first", "inspect")])
def test_any_other_is_refused_before_the_work(tmp_path, found, command):
    write(path := tmp_path / "a.csv", "first")
    path.write_text(found)
    with pytest.raises(TorchcapsError, match="Move or delete it"), replacing(path, command):
        pytest.fail("The work began.")
    assert path.read_text() == found


@pytest.mark.parametrize("name", ["a.onnx", "a.onnx.data"])
def test_a_file_that_the_user_saved_during_the_work_stays(tmp_path, name):
    with (
        pytest.raises(TorchcapsError, match=f"{name} would be lost"),
        replacing(tmp_path / "a.onnx", "export") as file,
    ):
        file.write_text("graph")
        file.with_name("a.onnx.data").write_text("weights")
        (tmp_path / name).write_text("mine")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_results_are_written_though_no_checksum_can_be(tmp_path, monkeypatch):
    (tmp_path / "state").touch()
    monkeypatch.setattr("torchcaps.staging.state_folder", lambda: tmp_path / "state")
    with pytest.warns(TorchcapsWarning, match="will not be recognised"):
        write(tmp_path / "a.csv", "first")
    assert (tmp_path / "a.csv").read_text() == "first"
