"""Runs of format version 1 open in every release. Mend the release, never the stored runs."""

import json
import os
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import torchcaps
from torchcaps import TorchcapsWarning

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "make_run_fixtures.py"))
FOLDER = Path(os.environ.get("TORCHCAPS_TEST_RUNS") or Path(__file__).with_name("format_v1"))
NAMES = sorted({*SCRIPT["CASES"], *(path.stem for path in FOLDER.glob("*.json"))})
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


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_run_loads_evaluates_and_resumes(name, tmp_path):
    assert (FOLDER / name).is_dir(), "Add it with scripts/make_run_fixtures.py, and commit it."
    record = json.loads((FOLDER / f"{name}.json").read_text("utf-8"))
    if record["options"]["model"].endswith("-head"):
        pytest.importorskip("transformers")
    run = shutil.copytree(FOLDER / name, tmp_path / name)
    assert json.loads((run / "config.json").read_text("utf-8"))["format_version"] == 1
    if "resumed" in record:
        with pytest.warns(TorchcapsWarning, match="has not finished"):
            torchcaps.load(run)
    assert_answers(torchcaps.load(run), record["data"], record["answers"], 2e-5)

    data = SCRIPT["source"](FOLDER, record["data"])
    torchcaps.train(data, out=run, resume=True, device="cpu", **record["options"])
    # Further steps round differently on another processor.
    expected, tolerance = (record["resumed"], 5e-3) if "resumed" in record else (None, 2e-5)
    assert_answers(torchcaps.load(run), record["data"], expected or record["answers"], tolerance)


def test_every_model_has_a_stored_run():
    configs = FOLDER.glob("*/config.json")
    stored = {json.loads(path.read_text("utf-8"))["model"] for path in configs}
    assert stored == set(torchcaps.list_models())


def test_the_script_rewrites_nothing(tmp_path):
    copy = shutil.copytree(FOLDER, tmp_path / "runs")
    before = {path: path.stat().st_mtime_ns for path in copy.rglob("*")}
    assert SCRIPT["make"](copy) == []
    assert {path: path.stat().st_mtime_ns for path in copy.rglob("*")} == before
