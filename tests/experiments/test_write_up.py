"""The report of an experiment, from records that no training made."""

import json

import pytest

from torchcaps.experiments import finetuning, text_benchmarks
from torchcaps.experiments.experiment import Record, Trial
from torchcaps.experiments.write_up import write_report


@pytest.mark.parametrize(
    ("experiment", "row", "paper"),
    [(finetuning.EXPERIMENT, "linear-head", None), (text_benchmarks.EXPERIMENT, "LSTM", 82.2)],
)
def test_a_mean_has_the_papers_only_where_it_has_the_row(experiment, row, paper, tmp_path):
    records = [
        Record(Trial(row, name, None, {}, None), 0, {(row, name): 80.0 + place}, 1, "CPU", [], {})
        for place, name in enumerate(experiment.averaged)
    ]
    write_report(experiment, "cpu", records, tmp_path)
    mean = json.loads((tmp_path / "results.json").read_text("utf-8"))["cells"][-1]
    assert mean == {"row": row, "column": "Mean of 5", "ours": [82], "paper": pytest.approx(paper)}
