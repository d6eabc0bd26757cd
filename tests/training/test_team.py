"""Several processes, on the CPU."""

import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError
from torchcaps.runs import Run

pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and loopback"),
]
# Each process saves its first gradients, and lists the examples that it scores.
SPY = """
import json, os, sys, torch
from torchcaps.cli import main
from torchcaps.training import loop, optimizer

folder, rank = sys.argv[1], os.environ["RANK"]
apply_model, step, scored = loop.apply_model, optimizer.Optimizer.step, []

def listing(model, store, indices):
    scored.extend(indices.tolist())
    return apply_model(model, store, indices)

def saving(self):
    torch.save([p.grad for _, p in self._numbered()], f"{folder}/gradients{rank}.pt")
    optimizer.Optimizer.step = step
    step(self)

loop.apply_model, optimizer.Optimizer.step = listing, saving
main(sys.argv[2:], standalone_mode=False)
json.dump(scored, open(f"{folder}/scored{rank}.json", "w"))
"""
# Runs one after another in the same processes, which come to each at different times.
SEVERAL = """
import json, os, sys, time, torchcaps

for number, options in enumerate(json.loads(sys.argv[1])):
    time.sleep(0.5 * (number % 2 == int(os.environ["RANK"])))
    torchcaps.train(options.pop("data"), device="cpu", **options)
"""


@pytest.fixture
def flags(tiny):
    sets = [f"--set={key}={value}" for key, value in tiny["set"].items()]
    return ["--model=capsnet", "--lr=0.01", "--augment=shift=1", "--device=cpu", *sets]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start(*arguments, cwd=None, **variables):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=cwd,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **variables},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    return process.returncode, out, err


def test_two_processes_give_the_gradients_of_one_and_score_each_example_once(
    tmp_path, bars_folder, tiny, flags, monkeypatch
):
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = ["train", bars_folder, "--out", tmp_path / "two", "--epochs=1", "--batch-size=15"]
    ranks = [start("-c", SPY, tmp_path, *command, *flags, RANK=r, **place) for r in "01"]
    for status, _, err in map(finish, ranks):
        assert status == 0, err

    from torchcaps.training.optimizer import Optimizer

    step, alone = Optimizer.step, []

    def keeping(self):
        alone.append([parameter.grad.clone() for _, parameter in self._numbered()])
        step(self)

    monkeypatch.setattr(Optimizer, "step", keeping)
    options = {**tiny, "batch_size": 15, "augment": "shift=1"}  # The halves are 8 and 7.
    torchcaps.train(bars_folder, out=tmp_path / "one", epochs=1, **options)
    for rank in "01":
        together = torch.load(tmp_path / f"gradients{rank}.pt")
        for found, expected in zip(together, alone[0], strict=True):
            assert (found - expected).norm() < 1e-5 * expected.norm()
    scored = [json.loads((tmp_path / f"scored{rank}.json").read_text()) for rank in "01"]
    split = Run(tmp_path / "two").split()
    assert sorted(scored[0] + scored[1]) == sorted([*split["validation"], *split["test"]])
    assert abs(len(scored[0]) - len(scored[1])) <= 2
    losses = [Run(tmp_path / n).checkpoint().state.history[0]["train_loss"] for n in ("one", "two")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


def test_two_torchrun_nodes_finish_a_run_that_only_the_first_writes(tmp_path, bars_folder):
    port, nodes = free_port(), []
    for node in "01":
        (tmp_path / node).mkdir()
        torchrun = ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", "torchcaps"]
        options = ["--model=cnn", "--set=blocks=1,1,1", "--epochs=5", "--batch-size=16"]
        options += ["--augment=none", "--device=cpu", "--out=run"]
        nodes.append(start(*torchrun, "train", bars_folder, *options, cwd=tmp_path / node))
    (first, out, err), (second, silence, other) = map(finish, nodes)
    assert (first, second) == (0, 0), err + other
    assert "in 2 processes" in err and "kept epoch" in out
    assert not silence and "epoch" not in other and not list((tmp_path / "1").iterdir())
    figures = Run(tmp_path / "0/run").checkpoint().state.figures["test"]
    assert torchcaps.load(tmp_path / "0/run").evaluate()["accuracy"] == figures["accuracy"] > 0.9


def test_ctrl_c_and_dead_processes_end_the_job_and_resume_goes_on(tmp_path, bars_folder, flags):
    command = ["-m", "torchcaps", "train", bars_folder, "--out", tmp_path, "--devices=2", *flags]

    def stop(arguments, act):
        leader = start(*command, *arguments)
        said = ""
        for line in leader.stderr:
            said += line
            if line.startswith("epoch"):
                break
        (follower,) = psutil.Process(leader.pid).children()
        act(leader, follower)
        status, _, rest = finish(leader)  # The pipe closes once both have ended.
        assert "Traceback" not in said + rest
        return status, said + rest

    others = {*psutil.Process().children()}  # Such as joblib's, after another file's tests.
    status, said = stop(["--epochs=40", "--batch-size=16"], lambda p, _: p.send_signal(2))
    step = Run(tmp_path).checkpoint().state.step
    assert status == 130 and f"Saved at step {step};" in said
    status, said = stop(["--resume"], lambda _, follower: follower.kill())
    assert status == 2 and f"from step {step}\n" in said and "Another process" in said
    assert stop(["--resume"], lambda leader, _: leader.kill())[0] == -signal.SIGKILL
    classifier = torchcaps.train(bars_folder, out=tmp_path, resume=True, devices=2, device="cpu")
    assert Run(tmp_path).checkpoint().state.step == 40 * 7
    assert classifier.evaluate()["accuracy"] > 0.9
    assert {*psutil.Process().children()} <= others


def test_a_mistake_of_the_leader_ends_the_processes_that_wait_for_it(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = ["train", tmp_path / "absent.csv", "--out", tmp_path / "run", "--devices=2"]
    status, _, err = finish(start("-m", "torchcaps", *command, "--device=cpu", TMPDIR=str(scratch)))
    assert status == 2 and "absent.csv" in err and "Traceback" not in err
    assert not list(scratch.iterdir())


def test_one_torchrun_job_trains_several_runs(tmp_path, reviews, write_csv, write_vectors):
    texts = write_csv(tmp_path / "one.csv", reviews(30))
    vectors = write_vectors(tmp_path / "vectors.txt", ["salty", "costly", "rude", "unseen"])
    runs = [
        # Batches of one leave the second process without examples.
        {"data": texts, "model": "bilstm", "epochs": 1, "batch_size": 1, "vectors": vectors},
        {"data": write_csv(tmp_path / "many.csv", reviews(60, several=True)), "minutes": 0.03},
    ]
    runs = [{**run, "out": tmp_path / str(number)} for number, run in enumerate(runs)]
    (script := tmp_path / "script.py").write_text(SEVERAL)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    torchrun += [f"--master-port={free_port()}", script, json.dumps(runs, default=str)]
    status, _, err = finish(start(*torchrun))
    assert status == 0, err
    assert all(Run(run["out"]).checkpoint().state.finished for run in runs)


def test_devices_under_torchrun_is_a_mistake(tmp_path, bars_folder, monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(TorchcapsError, match="--nproc-per-node"):
        torchcaps.train(bars_folder, out=tmp_path, devices=2, device="cpu")
