"""`kill -9`, a full disk and a second process, at the moments when a run can least afford them."""

import errno
import os
import random
import shutil
import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner
from safetensors import SafetensorError

import torchcaps
from torchcaps import TorchcapsError
from torchcaps.cli import main
from torchcaps.runs import RunWriter, tensors
from torchcaps.staging import replacing
from torchcaps.training import api, loop
from torchcaps.training.process import borrowed_threads

pytestmark = pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
KILLS = {"start-up": 2, "replacing": 7, "training": 7, "publishing": 4}
NEED_ROOM = ("mkdir", "touch", "write_bytes", "open", "save_file", "fsync", "rename", "replace")


@contextmanager
def watched(visit):
    """Calls `visit(phase, operation)` before each stage of training and each change on disk.

    A file that is being written stands half done at that moment.
    """
    phase = "start-up"

    def watch(owner, name, begins=lambda *_: None, applies=lambda *_, **__: True):
        real = getattr(owner, name)

        def operation(*args, **kwargs):
            nonlocal phase
            phase = begins(*args) or phase
            if applies(*args, **kwargs):
                visit(phase, name)
            return real(*args, **kwargs)

        patch.setattr(owner, name, operation)

    def halve(owner, name, position):
        real = getattr(owner, name)

        def operation(*args, **kwargs):
            real(*args, **kwargs)
            os.truncate(args[position], args[position].stat().st_size // 2)
            visit(phase, name)
            return real(*args, **kwargs)

        patch.setattr(owner, name, operation)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "SAVE_SECONDS", 0)  # Before every step and every validation,
        patch.setattr(loop, "SAVING_SHARE", 1e12)  # and after every epoch.
        for name in ("read_dataset", "plan_run"):
            watch(api, name)
        watch(api.Plan, "initial_model")
        watch(RunWriter, "start", lambda *_: "replacing")
        watch(loop.Trainer, "run", lambda *_: "training")
        watch(loop.Trainer, "_step")
        watch(loop.Trainer, "_final_figures", lambda *_: "publishing")
        for name in ("mkdir", "touch", "rename", "replace", "unlink", "rmdir"):
            watch(Path, name)
        watch(Path, "open", applies=lambda path, mode="r", *_, **__: mode == "w")
        watch(os, "fsync")
        halve(Path, "write_bytes", 0)
        halve(tensors, "save_file", 1)
        yield


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    with borrowed_threads(1):  # As in a child, so that both round alike.
        yield


@pytest.fixture(scope="module")
def overwrite(few_tags, brief, finished_run):
    """Trains over a copy of an old run."""

    def train(out, visit):
        shutil.copytree(finished_run, out)
        with watched(visit):
            torchcaps.train(few_tags, out=out, overwrite=True, **brief)

    return train


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, overwrite):
    """The folder of a run that nothing befell, and the moments at which something might have."""
    out, moments = tmp_path_factory.mktemp("runs") / "whole", []
    overwrite(out, lambda *moment: moments.append(moment))
    return out, moments


@pytest.fixture
def assert_recovers(few_tags, brief, unbroken, finished_run, contents):
    def check(out):
        try:
            assert torchcaps.load(out).labels in (["0", "1", "2"], ["food", "price", "staff"])
        except TorchcapsError as error:
            assert "resume=True" in str(error)
        try:
            torchcaps.train(few_tags, out=out, resume=True, **brief)
        except TorchcapsError as error:  # The new run had not begun, so the old one is whole.
            assert "start again with overwrite=True" in str(error)
            assert contents(out) == contents(finished_run)
            torchcaps.train(few_tags, out=out, overwrite=True, **brief)
        found, expected = contents(out), contents(unbroken[0])
        assert found.keys() == expected.keys()
        assert found["model.safetensors"] == expected["model.safetensors"]
        assert len(found["history.csv"].splitlines()) == 1 + brief["epochs"]
        assert {path.name for path in out.glob(".*")} <= {".torchcaps-lock"}

    return check


def draw(moments, shares, effort):
    """So many seeded moments of each phase, by their numbers."""
    rng = random.Random(0)
    for phase, share in shares.items():
        members = [number for number, moment in moments if moment[0] == phase]
        yield from rng.sample(members, min(share * effort, len(members)))


def test_kill_9_at_twenty_moments(tmp_path, overwrite, unbroken, assert_recovers, in_child, effort):
    chosen = list(draw(list(enumerate(unbroken[1])), KILLS, effort))
    assert len(chosen) >= 20
    for fatal in chosen:
        out, left = tmp_path / str(fatal), iter(range(fatal))

        def die_in_time(*_, left=left):
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        in_child(lambda out=out: overwrite(out, die_in_time), killed=True)
        assert_recovers(out)


def test_a_disk_that_fills_at_any_write(tmp_path, overwrite, unbroken, assert_recovers, effort):
    moments = unbroken[1]
    writes = [number for number, (_, operation) in enumerate(moments) if operation in NEED_ROOM]
    # Each save makes the same writes, so those after the last step stand for the others.
    last_step = max(number for number, moment in enumerate(moments) if moment[1] == "_step")
    saves = [number for number in writes if moments[number][0] == "training" and number < last_step]
    for fatal in writes if effort > 1 else sorted(set(writes) - set(saves)):
        out, left = tmp_path / str(fatal), iter(range(fatal))

        def fill_in_time(_, operation, left=left):
            if next(left, None) is None and operation in NEED_ROOM:
                if operation == "save_file":
                    raise SafetensorError("I/O error: No space left on device (os error 28)")
                raise OSError(errno.ENOSPC, "No space left on device")

        with pytest.raises(TorchcapsError, match=r"No space left on device.*is whole.*resume="):
            overwrite(out, fill_in_time)
        assert_recovers(out)


def test_a_full_disk_leaves_the_last_page_whole(run_copy, contents, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with replacing(run_copy / "explain.html", "explain") as file:
        file.write_text("the last page")
    before, hidden = contents(run_copy), set(run_copy.glob(".*"))
    monkeypatch.setattr("torchcaps.report.page.render", lambda *_, **__: "a page")
    monkeypatch.setattr("torchcaps.explain.page.sections", Mock())  # Drawing takes seconds.
    monkeypatch.setattr("torchcaps.explain.page._SECTIONS", {"classify": lambda *_: {}})
    with watched(lambda _, operation: operation == "write_bytes" and fill()):
        result = CliRunner().invoke(main, ["explain", str(run_copy), "--max-examples", "3"])
    assert result.exit_code == 2 and "explain.html: No space left on device" in result.stderr
    assert contents(run_copy) == before and set(run_copy.glob(".*")) == hidden


def test_a_full_disk_under_standard_output(text_run, in_child, tmp_path):
    def predict():
        with (
            Path("/dev/full").open("w") as sys.stdout,
            (tmp_path / "said").open("w") as sys.stderr,
            pytest.raises(SystemExit, match="2"),
        ):
            main(["predict", str(text_run), "--text", "salty", "--device", "cpu"])

    in_child(predict)
    assert (tmp_path / "said").read_text().endswith("the output: No space left on device.\n")


@pytest.mark.parametrize("phase", ["start-up", "training", "publishing"])
def test_a_second_process_is_turned_away(
    tmp_path, few_tags, brief, overwrite, assert_recovers, in_child, phase
):
    out, met = tmp_path / "run", []

    def intrude():
        for wish in ({}, {"resume": True}, {"overwrite": True, "seed": 9}):
            with pytest.raises(TorchcapsError, match="Another process is training"):
                torchcaps.train(few_tags, out=out, **brief, **wish)

    def visit(now, operation):
        if now == phase and operation != "mkdir" and not met:
            met.append(operation)
            in_child(intrude)

    overwrite(out, visit)
    assert met
    assert_recovers(out)


def test_of_two_that_find_no_folder_the_slower_gives_way(tmp_path, few_tags, brief, contents):
    out, first = tmp_path / "run", []

    def overtake(_, operation):
        if operation == "initial_model" and not first:
            first.append(None)
            torchcaps.train(few_tags, out=out, seed=9, **brief)
            first[0] = contents(out)

    with watched(overtake), pytest.raises(TorchcapsError, match="already holds a run"):
        torchcaps.train(few_tags, out=out, **brief)
    assert contents(out) == first[0]
