"""What a short command must not wait for."""

import json
import os
import subprocess
import sys
from typing import get_args

import torchcaps
from torchcaps.bench.startup import one_prediction
from torchcaps.cli import main
from torchcaps.models.registry import model_class
from torchcaps.models.routings import RoutingName

SLOW = {"numba", "sklearn", "scipy", "matplotlib", "torch._dynamo", "sympy", "triton", "pandas"}
SLOW |= {"chardet"}
SLOW |= {"jinja2"}
PROGRAM = """
import json, sys
from torchcaps.cli import main
for arguments in json.loads(sys.argv[1]):
    assert not main(arguments, standalone_mode=False), arguments
print(json.dumps(list(sys.modules)))
"""


def loaded_by(commands):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, json.dumps(commands)],
        env={name: value for name, value in os.environ.items() if name != "TORCHCAPS_BACKEND"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stdout.splitlines()[-1]))


def test_help_loads_no_array_library():
    commands = [["--help"], *([name, "--help"] for name in main.commands)]
    assert not loaded_by(commands) & {"torch", "numpy", "PIL", "jinja2", "tqdm"}


def test_one_prediction_loads_nothing_slow_whatever_the_model(tmp_path):
    kinds = {name: model_class(name).kind for name in torchcaps.list_models()}
    commands = [
        one_prediction(tmp_path / name, kind, model=name)
        for name, kind in kinds.items()
        if kind != "any"
    ]
    commands += [
        one_prediction(tmp_path / routing, "text", model="capsule-a", routing=routing)
        for routing in get_args(RoutingName)
    ]
    commands[0] += ["--top-k", "2", "--out", str(tmp_path / "out.csv")]
    assert not loaded_by(commands) & SLOW
