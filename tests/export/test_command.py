"""The command, and what a failure leaves behind. The tests reuse a graph that is traced."""

import errno
import shutil
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import torchcaps
from torchcaps.cli import main
from torchcaps.staging import replacing

ir = pytest.importorskip("onnxscript").ir
onnxruntime = pytest.importorskip("onnxruntime")


def export(*arguments):
    return CliRunner().invoke(main, ["export", *map(str, arguments)], catch_exceptions=False)


def write_earlier(path):
    with replacing(path, "export") as file:
        file.write_bytes(b"earlier")


def content(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def run(exported, tmp_path):
    return shutil.copytree(exported("text-cnn")[0].run.path, tmp_path / "run")


@pytest.fixture
def traced(exported, monkeypatch):
    model = ir.load(exported("text-cnn")[1])
    monkeypatch.setattr("torchcaps.export.graph.convert", lambda *arguments: model)
    return model


@pytest.mark.usefixtures("traced")
def test_replaces_a_file_and_says_only_what_matters(run, tmp_path, capfd):
    out = tmp_path / "model.onnx"
    write_earlier(out)
    before = content(run)
    result = export(run, "--out", out)
    assert (result.exit_code, result.stdout) == (0, f"{out}\n")
    assert [line.split()[0] for line in result.stderr.splitlines()] == ["Exporting", "ONNX"]
    assert capfd.readouterr() == ("", "")
    assert onnxruntime.InferenceSession(out).get_outputs()[0].name == "scores"
    assert sorted(tmp_path.iterdir()) == [out, run] and content(run) == before
    assert out.stat().st_mode == (run / "config.json").stat().st_mode


@pytest.mark.parametrize("out", ["model.onnx", "new/folder/model.onnx"])
@pytest.mark.parametrize("fault", ["differ", "nan", "cannot run", "No space", "cannot export"])
def test_a_failure_changes_nothing(run, tmp_path, monkeypatch, request, fault, out):
    def raising(error):
        def fail(*arguments, **options):
            raise error

        return fail

    write_earlier(tmp_path / "model.onnx")
    if fault == "cannot export":
        import torch

        monkeypatch.setattr("torch.onnx.export", raising(torch.onnx.OnnxExporterError("a\nb\nc")))
    else:
        graph = request.getfixturevalue("traced").graph
        bias = graph.initializers["model.head.bias"]
    if fault in ("differ", "nan"):
        error = np.float32([2e-3 if fault == "differ" else np.nan, 0, 0, 0])
        bias.const_value = ir.tensor(bias.const_value.numpy() + error)
    elif fault == "cannot run":
        graph[-1].op_type = "Unheard"
    elif fault == "No space":
        monkeypatch.setattr("os.fsync", raising(OSError(errno.ENOSPC, "No space left on device")))
    before = content(tmp_path)
    result = export(run, "--out", tmp_path / out)
    assert (result.exit_code, result.stdout) == (2, "")
    assert fault in result.stderr and len(result.stderr.splitlines()) <= 3
    assert content(tmp_path) == before


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("run/model.safetensors", "would be lost"),
        ("run/../run/vocabulary.txt", "would be lost"),
        ("theirs.onnx", "would be lost"),
        ("link.onnx", "would be lost"),
        ("dangling.onnx", "no plain file"),
        ("reviews.csv", "would be lost"),
        ("run", "is a folder"),
        ("reviews.csv/model.onnx", "Cannot write"),
    ],
)
def test_refuses_to_destroy(run, tmp_path, out, message):
    (tmp_path / "reviews.csv").write_text("text,label\n")
    (tmp_path / "theirs.onnx").write_bytes(b"another model")
    (tmp_path / "link.onnx").symlink_to(run / "config.json")
    (tmp_path / "dangling.onnx").symlink_to(tmp_path / "elsewhere")
    before = content(tmp_path)
    result = export(run, "--out", tmp_path / out)
    assert result.exit_code == 2 and message in result.stderr
    assert content(tmp_path) == before


@pytest.mark.parametrize("module", ["onnx", "onnxscript", "onnxruntime"])
def test_names_the_extra(run, tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    result = export(run, "--out", tmp_path / "model.onnx")
    assert result.exit_code == 2 and 'pip install ".[onnx]"' in result.stderr


@pytest.mark.usefixtures("traced")
def test_weights_beyond_the_limit_of_a_file_go_beside_it(run, tmp_path, monkeypatch):
    monkeypatch.setattr("torchcaps.export.graph._LARGEST_FILE", 100)
    torchcaps.export_onnx(run, tmp_path / "new" / "模型.json")
    moved = (tmp_path / "new").rename(tmp_path / "moved")
    assert sorted(path.name for path in moved.iterdir()) == ["模型.json", "模型.json.data"]
    assert (moved / "模型.json.data").stat().st_size
    session = onnxruntime.InferenceSession(moved / "模型.json")
    assert session.run(None, {"inputs": np.ones((2, 5), dtype=np.int64)})[0].shape == (2, 4)
