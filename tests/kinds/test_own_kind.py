"""A kind and a model from outside the package, each in one file."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import torchcaps
from torchcaps import TorchcapsError, explain
from torchcaps.data import Dataset
from torchcaps.kinds import KINDS, register_kind

TOYS = Path(__file__).with_name("toys")
pytestmark = pytest.mark.usefixtures("reference_backend")


@pytest.fixture
def toys(own_registry):
    for name in ("toy_kind", "toy_model"):
        runpy.run_path(str(TOYS / f"{name}.py"), run_name=name)
    yield
    KINDS.pop("strand", None)


@pytest.fixture
def strands():
    rng, targets = np.random.default_rng(0), np.arange(120) % 2
    shares = [[0.4, 0.1, 0.1, 0.4], [0.1, 0.4, 0.4, 0.1]]
    return Dataset(
        kind="strand",
        source="strands",
        inputs=["".join(rng.choice(list("ACGT"), 60, p=shares[one])) for one in targets],
        targets=targets,
        labels=("AT-rich", "GC-rich"),
        splits={"train": np.arange(120)},
    )


def test_it_trains_saves_loads_and_predicts(toys, strands, tmp_path):
    trained = torchcaps.train(strands, out=tmp_path, epochs=20, lr=0.05, device="cpu")
    loaded = torchcaps.load(tmp_path)
    assert loaded.preprocessing.bases == "ACGT"
    assert loaded.predict(["ATTATACA", "GGCGCCGA"]) == ["AT-rich", "GC-rich"]
    assert loaded.scores(["GATTACA"]).equal(trained.scores(["GATTACA"]))
    assert loaded.evaluate(strands)["accuracy"] == 1
    page = explain.write_page(loaded, data=strands).path.read_text("utf-8")
    assert "Confusion matrix" in page
    with pytest.raises(TorchcapsError, match="must consist of ACGT"):
        loaded.predict(["AUG"])

    script = "import sys, torchcaps, toy_kind, toy_model\n"
    script += "print(*torchcaps.load(sys.argv[1]).predict(['GGCC']))"
    answer = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=TOYS, text=True)
    assert answer.strip() == "GC-rich"

    del KINDS["strand"]
    with pytest.raises(TorchcapsError, match=r"'strand' is not one of .* import the module"):
        torchcaps.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "cnn"}, "cnn reads image input, but strands is strand"),
        ({"max_length": 5}, "max_length= is for text, but strands holds strands"),
        ({"augment": "flip"}, "cannot be varied"),
        ({"backbone": "some/encoder"}, "Pretrained encoders read images or texts"),
    ],
)
def test_what_suits_other_kinds_is_refused(toys, strands, tmp_path, options, message):
    with pytest.raises(TorchcapsError, match=message):
        torchcaps.train(strands, out=tmp_path, **options)


def test_a_built_in_kind_cannot_be_replaced():
    class Mine(type(KINDS["text"])):
        pass

    with pytest.raises(TorchcapsError, match="'text' is taken"):
        register_kind(Mine)
