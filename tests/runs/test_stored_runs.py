"""Stored runs of every format open in every release. Mend the release, never the stored runs."""

import json
import runpy
import shutil
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pytest

import torchcaps
from torchcaps import TorchcapsWarning
from torchcaps.runs import Run, RunConfig
from torchcaps.runs.tensors import read_tensors
from torchcaps.training.plan import TrainingSettings

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "make_run_fixtures.py"))
ROOT = Path(__file__).parent
FOLDER = ROOT / "format_v1"  # It holds the data of all runs.
RUNS = {path.parent.name: path.parent for path in ROOT.glob("format_v*/*/config.json")}
pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning"),
]


def assert_answers(classifier, data, expected, tolerance):
    found = SCRIPT["answers"](classifier, FOLDER, data)
    for key in ("labels", "support"):
        assert found[key] == expected[key]
    assert found["thresholds"] == pytest.approx(expected["thresholds"], abs=tolerance)
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=tolerance)
    # A calibration may be steep.
    np.testing.assert_allclose(
        found["probabilities"], expected["probabilities"], atol=20 * tolerance
    )


@pytest.mark.parametrize("name", sorted({*SCRIPT["CASES"], *RUNS}))
def test_a_stored_run_loads_evaluates_and_resumes(name, tmp_path):
    assert name in RUNS, "Add it with scripts/make_run_fixtures.py, and commit it."
    record = json.loads(RUNS[name].with_name(f"{name}.json").read_text("utf-8"))
    if record["options"]["model"].endswith("-head"):
        pytest.importorskip("transformers")
    run = shutil.copytree(RUNS[name], tmp_path / name)
    config = (run / "config.json").read_bytes()
    assert RUNS[name].parent.name == f"format_v{json.loads(config)['format_version']}"
    if "resumed" in record:
        with pytest.warns(TorchcapsWarning, match="has not finished"):
            torchcaps.load(run)
    assert_answers(torchcaps.load(run), record["data"], record["answers"], 2e-5)

    data = SCRIPT["source"](FOLDER, record["data"])
    torchcaps.train(data, out=run, resume=True, device="cpu", **record["options"])
    # Further steps round differently on another processor.
    expected, tolerance = (record["resumed"], 5e-3) if "resumed" in record else (None, 2e-5)
    assert_answers(torchcaps.load(run), record["data"], expected or record["answers"], tolerance)
    assert (run / "config.json").read_bytes() == config
    torchcaps.load(run).save(tmp_path / "copy")
    saved = torchcaps.load(tmp_path / "copy")
    assert_answers(saved, record["data"], expected or record["answers"], tolerance)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_takes_none_of_todays_defaults(name):
    run = Run(RUNS[name])
    config = run.config
    assert config.arguments.keys() == run.model_spec.arguments.keys()
    assert config.preprocessing.keys() == run.preprocessing().settings().keys()
    assert config.training.keys() == {field.name for field in fields(TrainingSettings)}
    assert config.training["recipe"].keys() == {field.name for field in fields(torchcaps.Recipe)}


def test_a_new_field_of_the_config_breaks_no_run(finished_run):
    @dataclass(frozen=True, kw_only=True)
    class Later(RunConfig):
        novelty: int = 7

    for run in (*RUNS.values(), finished_run):
        later = Later.from_json((run / "config.json").read_bytes(), run / "config.json")
        assert later.novelty == 7
        assert read_tensors(run / "model.safetensors", later)[0]


def test_every_model_has_a_stored_run():
    stored = {Run(path).config.model for path in RUNS.values()}
    assert stored == set(torchcaps.list_models())


def test_the_script_rewrites_nothing(tmp_path):
    copy = shutil.copytree(ROOT, tmp_path / "runs")
    before = {path: path.stat().st_mtime_ns for path in copy.rglob("*")}
    assert SCRIPT["make"](copy) == []
    assert {path: path.stat().st_mtime_ns for path in copy.rglob("*")} == before
