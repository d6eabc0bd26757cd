"""Runs that version 0.1.0 trained on tables, before a run stored how its files were read."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import torchcaps

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "make_run_fixtures.py"))
FOLDER = Path(__file__).with_name("released")
pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning"),
]


@pytest.mark.parametrize("name", ["western", "czech"])
def test_a_run_on_a_table_that_is_not_utf8_evaluates_and_resumes(name, tmp_path):
    record = json.loads((FOLDER / f"{name}.json").read_text("utf-8"))
    run = shutil.copytree(FOLDER / name, tmp_path / name)
    found = SCRIPT["answers"](torchcaps.load(run), FOLDER, record["data"])
    assert found["support"] == record["answers"]["support"]
    np.testing.assert_allclose(found["scores"], record["answers"]["scores"], atol=2e-5)

    resumed = torchcaps.train(FOLDER / "data" / record["data"], out=run, resume=True, device="cpu")
    scores = SCRIPT["answers"](resumed, FOLDER, record["data"])["scores"]
    np.testing.assert_allclose(scores, record.get("resumed", found)["scores"], atol=5e-3)


def test_a_run_whose_splits_were_misread_predicts_and_does_not_resume(tmp_path):
    run, data = FOLDER / "split-column", FOLDER / "data" / "split-column.csv"
    classifier = torchcaps.load(run)
    assert classifier.predict(["so salty"])[0] in classifier.labels
    with pytest.warns(torchcaps.TorchcapsWarning, match="was trained on"):
        assert classifier.evaluate(data)["examples"] == 15
    with pytest.raises(torchcaps.TorchcapsError, match="differs from what the run began with"):
        torchcaps.train(data, out=shutil.copytree(run, tmp_path / "run"), resume=True)


def test_a_run_keeps_its_column_where_a_new_one_would_ask(tmp_path):
    run, data = FOLDER / "two-labels", FOLDER / "data" / "two-labels.csv"
    assert set(torchcaps.load(run).evaluate(data)["per_class"]) == {"seen", "told"}
    torchcaps.train(data, out=shutil.copytree(run, tmp_path / "run"), resume=True)
