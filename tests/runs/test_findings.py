import shutil
import warnings
from dataclasses import replace

import pytest
from click.testing import CliRunner

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.cli import main
from torchcaps.data import read_dataset
from torchcaps.runs import Run
from torchcaps.runs.findings import Findings

pytestmark = pytest.mark.usefixtures("reference_backend")


@pytest.fixture
def folder(reviews, write_csv, tmp_path):
    """With a copy across the splits, a row without a label, and a file that has no role."""
    (folder := tmp_path / "data").mkdir()
    rows = list(dict(reviews(90)).items())
    write_csv(folder / "train.csv", [*rows[:60], ("nobody labelled this text", "")])
    write_csv(folder / "test.csv", rows[59:])
    (folder / "notes.pdf").write_text("notes")
    return folder


def test_the_command_stores_what_it_said_and_no_text(folder, tmp_path):
    out = tmp_path / "run"
    result = CliRunner().invoke(main, ["train", str(folder), "--out", str(out), "--epochs", "1"])
    classifier, found = torchcaps.load(out), Findings.of_run(Run(out))
    assert [one[:30] for one in found.warnings] == [
        "Leaving out 1 row without a la",
        "Leaving out 1 train example wi",
    ]
    assert all(result.stderr.count(f"Warning: {one[:30]}") == 1 for one in found.warnings)
    assert list(found.unused) == ["notes.pdf"]
    assert f"{found.baseline}: accuracy {found.baseline_figures['accuracy']:.2%}" in result.stderr
    assert found.figures["accuracy"] == classifier.evaluate()["accuracy"]
    stored = (out / "findings.json").read_text()
    assert not any(text in stored for text in [*read_dataset(folder).inputs, str(tmp_path)])
    size = sum(one.numel() for one in classifier.model.parameters())
    assert f"({size:,} parameters)" in result.stderr


def test_python_stores_warnings_that_are_hidden_and_obeys_the_filter(folder, tmp_path):
    with warnings.catch_warnings(record=True, action="ignore") as given:
        classifier = torchcaps.train(folder, out=tmp_path / "a", model="text-cnn", epochs=1)
    assert not given and len(Findings.of_run(classifier.run).warnings) == 2
    assert Findings.of_run(Run(classifier.save(tmp_path / "published"))) is None
    with warnings.catch_warnings(action="error"), pytest.raises(TorchcapsWarning, match="1 row"):
        torchcaps.train(folder, out=tmp_path / "b")


def test_quoted_texts_are_dropped_and_names_stay(reviews_csv):
    dataset = replace(read_dataset(reviews_csv), labels=("a very long label",))
    said = """The data's title, "it's what I wrote", has 'a very long label' and the column 'id'."""
    assert Findings.of_data(dataset, [said]).warnings == [
        said.replace('''"it's what I wrote"''', "'…'")
    ]


def test_findings_of_another_run_are_refused(run_copy, text_run):
    shutil.copy(text_run / "findings.json", run_copy)
    with pytest.raises(TorchcapsError, match="belongs to another run"):
        Findings.of_run(Run(run_copy))
