"""What only a process of its own can show: its imports, its allocator and its death."""

import platform
import signal
import subprocess
import sys

import pytest

import torchcaps
from torchcaps.runs import Run

LIST_IMPORTS = """
import sys
from torchcaps.cli import main
main(sys.argv[1:], standalone_mode=False)
print(*sys.modules)
"""


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_predicting_a_few_texts_loads_nothing_heavy(
    reviews_csv, tiny_text, tmp_path, monkeypatch, write_csv
):
    monkeypatch.setenv("TORCHCAPS_BACKEND", "reference")
    options = {**tiny_text, "model": "capsule-a", "epochs": 1}
    options["set"] = {**options["set"], "primary_types": 2, "conv_types": 2}
    torchcaps.train(reviews_csv, out=tmp_path / "run", **options)
    monkeypatch.delenv("TORCHCAPS_BACKEND")
    table = write_csv(tmp_path / "new.csv", [("so rude", 1)], ("text", "id"))
    arguments = ["predict", tmp_path / "run", table, "--text", "salty"]
    loaded = set(python("-c", LIST_IMPORTS, *arguments).split())
    assert "torch" in loaded
    assert not {"numba", "sklearn", "matplotlib", "jinja2", "torch._dynamo"} & loaded


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_allocator_is_tuned_unless_the_user_did(monkeypatch):
    code = "from torchcaps.cli.process import tune_allocator; print(tune_allocator())"
    for name in ("GLIBC_TUNABLES", "MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_"):
        monkeypatch.delenv(name, raising=False)
    assert python("-c", code) == "True\n"
    monkeypatch.setenv("MALLOC_MMAP_MAX_", "65536")
    assert python("-c", code) == "False\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.usefixtures("reference_backend")
def test_ctrl_c_then_kill_9_then_resume_equals_an_unbroken_run(tmp_path, bars_folder, tiny):
    out = tmp_path / "broken"
    command = [sys.executable, "-m", "torchcaps", "train", bars_folder, "--out", out]
    options = ["--epochs=30", "--batch-size=16", "--lr=0.01", "--augment=none", "--device=cpu"]
    options += ["--model=capsnet"]
    options += [f"--set={key}={value}" for key, value in tiny["set"].items()]

    def stop(arguments, how):
        with subprocess.Popen(
            command + arguments,
            stderr=subprocess.PIPE,
            text=True,
            # A shell that runs the tests in the background has them ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            said = ""
            for line in process.stderr:
                if line.startswith("epoch") and "\nepoch" not in said:
                    process.send_signal(how)
                said += line
        return process.returncode, said

    status, said = stop(options, signal.SIGINT)
    step = Run(out).checkpoint().state.step
    assert status == 130 and f"Saved at step {step};" in said and "Traceback" not in said
    status, said = stop(["--resume", "--device=cpu"], signal.SIGKILL)
    assert status == -signal.SIGKILL and f"resuming {out} from step {step}\n" in said

    torchcaps.train(bars_folder, out=out, resume=True, device="cpu")
    torchcaps.train(bars_folder, out=tmp_path / "whole", epochs=30, **tiny)
    weights = [(run / "model.safetensors").read_bytes() for run in (out, tmp_path / "whole")]
    assert weights[0] == weights[1]


@pytest.fixture
def long_training(tmp_path, reviews_csv, reference_backend):
    command = [sys.executable, "-m", "torchcaps", "train", reviews_csv, "--out", tmp_path]
    return [*command, "--model=text-cnn", "--set=filters=4", "--device=cpu"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigterm_saves_as_ctrl_c_does(long_training, tmp_path):
    command = [*long_training, "--epochs=100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "examples/s" in line)
        process.terminate()
        said = process.stderr.read()
    assert process.returncode == 143
    assert f"Saved at step {Run(tmp_path).checkpoint().state.step};" in said


def test_training_outlives_the_reader_of_its_output(long_training, tmp_path):
    """As in `torchcaps train ... 2>&1 | head -1`."""
    command = [*long_training, "--epochs=3"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.readline()
        process.stdout.close()
    assert Run(tmp_path).published().finished
    assert process.returncode == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")
def test_output_that_cannot_be_written_is_an_error_without_a_traceback(text_run, tmp_path):
    (tmp_path / "out").touch()
    command = [sys.executable, "-m", "torchcaps", "predict", text_run, "--text", "salty"]
    with (tmp_path / "out").open("rb") as unwritable:
        done = subprocess.run(command, stdout=unwritable, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "Error: Cannot write the output: Bad file descriptor.\n"
