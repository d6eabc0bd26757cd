import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from torchcaps.bench import accuracy, speed, yardstick
from torchcaps.cli import main
from torchcaps.cli.bench import describe


def test_the_yardstick_is_unchanged(shared_data):
    assert Path(yardstick.__file__).read_text() == (shared_data.parent / "yardstick.py").read_text()


def test_sides_take_turns_and_the_warm_up_is_left_out(monkeypatch):
    now, calls = [0.0], []

    def side(name, seconds):
        def run():
            calls.append(name)
            now[0] += seconds.pop(0)

        return run

    monkeypatch.setattr(speed, "perf_counter", lambda: now[0])
    times = speed.compare(side("a", [99, 99, 6, 8, 50]), side("b", [99, 99, 1, 2, 3]), rounds=3)
    assert times == {"yardstick_ms": 8000, "torchcaps_ms": 2000, "ratio": 4}
    assert calls == ["a", "b"] * 5


def test_routing_stores_no_votes():
    from torchcaps.bench import _measure

    # The weights' gradient alone is 59 MB, and the votes would be 944 MB.
    assert 59 < _measure("memory", "torchcaps") < 200


def test_command(monkeypatch):
    times = {"yardstick_ms": 9.0, "torchcaps_ms": 3.0, "ratio": 3.0}
    asked = []

    def measure(group, *arguments, variables=None):
        asked.append((group, *arguments, bool(variables)))
        machine = dict.fromkeys(("cpu", "simd", "threads", "torch", "torchcaps"), "?")
        return machine if group == "machine" else {"a case": times}

    monkeypatch.setattr("torchcaps.bench._measure", measure)
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.36"))
    result = CliRunner().invoke(
        main, ["bench", "--only=model", "--rounds=2", "--device=cpu", "--json"]
    )
    report = json.loads(result.stdout)
    assert asked[1:] == [("model", 2, False), ("model", 2, True)]
    assert report["speed"] == {"a case": {"default": times, "tuned": times}}
    assert list(describe(report))[-1].split() == ["a", "case", *["9.00", "3.00", "3.0x"] * 2]


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_time_to_accuracy_stops_at_the_level(monkeypatch, reviews):
    from torchcaps.data import read_dataset

    texts = read_dataset(tuple(map(list, zip(*reviews(120), strict=True))))
    monkeypatch.setattr(accuracy, "read_dataset", lambda name: texts)
    monkeypatch.setattr(accuracy, "_EPOCHS", (1, 2))
    for level, epochs in ((0, 1), (2, 2)):
        found = accuracy.time_to_accuracy("mr", level)
        assert {name: one["epochs"] for name, one in found.items()} == dict.fromkeys(
            ("ngram-capsnet", "text-cnn"), epochs
        )
    machine = dict.fromkeys(("cpu", "simd", "threads", "torch", "torchcaps"), "?")
    lines = list(describe({"machine": machine, "time_to_accuracy": {"mr": found}}))
    assert lines[-1].startswith("mr, text-cnn: ")


@pytest.mark.parametrize("shared", [False, True])
def test_both_sides_compute_the_same(shared):
    tensors = speed.Shape(9, 70, 8, 5, 16, shared).tensors()
    assert speed.dynamic_routing(*tensors).allclose(yardstick.route(*tensors), atol=1e-5)
