"""A user's own model, from Python and from the command line."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import pytest
import torch
from click.testing import CliRunner

import torchcaps
from torchcaps import Model, Output, Recipe, TorchcapsError, register_model
from torchcaps.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_model.py"
pytestmark = [
    pytest.mark.usefixtures("own_registry", "reference_backend"),
    pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning"),
]


class Bag(Model):
    """No annotations, no capsules, a default that JSON cannot hold, and a value read early."""

    kind = "text"
    recipes: ClassVar = {"default": Recipe(lr=0.05, batch_size=16, epochs=8)}

    def __init__(self, *, num_classes, vocab_size, sizes=(8,), finish=torch.sigmoid, **unused):
        super().__init__()
        self.words = torch.nn.Embedding(vocab_size, int(torch.tensor(sizes).sum()), padding_idx=0)
        self.head, self.finish = torch.nn.Linear(sum(sizes), num_classes), finish

    def forward(self, tokens, mask=None):
        assert mask is None
        return Output(self.finish(self.head(self.words(tokens).sum(1))))


def test_an_image_model_serves_every_function(bars_folder, bars, tmp_path):
    runpy.run_path(str(EXAMPLE))
    trained = torchcaps.train(bars_folder, model="small-caps", out=tmp_path / "run", epochs=6)
    loaded, images = torchcaps.load(tmp_path / "run"), bars((2, 2, 2))[0]
    assert loaded.evaluate()["accuracy"] > 0.9
    assert torch.equal(loaded.capsules(images), trained.capsules(images))
    assert "small-caps" in torchcaps.explain.write_page(loaded).path.read_text("utf-8")
    page = tmp_path / "compare.html"
    result = torchcaps.compare(bars_folder, model="small-caps", epochs=1, seeds=2, out=page)
    assert list(result["models"]) == ["capsule", "cnn"] and "uniform" not in result["verdict"]
    assert "without routing" not in page.read_text("utf-8")
    pytest.importorskip("onnxruntime")
    assert torchcaps.export_onnx(loaded, tmp_path / "model.onnx").stat().st_size


def test_a_text_model_given_as_a_class(reviews_csv, tmp_path):
    torchcaps.train(reviews_csv, model=Bag, out=tmp_path, set={"sizes": [6, 6]})
    del torchcaps.models.registry._MODELS["Bag"]  # As in a process that only imports the class.
    loaded = torchcaps.load(tmp_path)
    assert loaded.model.head.in_features == 12
    assert loaded.predict(["it was very salty"]) == ["food"]
    assert torchcaps.explain.write_page(loaded).path.exists()


def test_the_command_imports_it_also_in_further_processes(bars_folder, tmp_path):
    shutil.copy(EXAMPLE, tmp_path / "mine.py")
    command = [sys.executable, "-P", "-m", "torchcaps", "train", bars_folder, "--out", "run"]
    command += ["--import", "mine", "--model", "small-caps", "--epochs", "1", "--devices", "2"]
    done = subprocess.run([*command, "--device", "cpu"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"torchcaps explain run --import mine" in done.stderr
    refusal = CliRunner().invoke(main, ["evaluate", str(tmp_path / "run")])
    assert refusal.exit_code == 2 and "--import MODULE" in refusal.stderr


def test_import_takes_a_file_and_names_a_wrong_one(finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def evaluate(module):
        return CliRunner().invoke(main, ["evaluate", str(finished_run), "--import", str(module)])

    assert evaluate(shutil.copy(EXAMPLE, tmp_path / "from_a_file.py")).exit_code == 0
    assert "small-caps" in torchcaps.list_models()
    for wrong in ("no_such.module", tmp_path / "absent.py", ".relative", ""):
        assert "there is no such module" in evaluate(wrong).stderr
    assert "Rename" in evaluate(shutil.copy(EXAMPLE, tmp_path / f"{json.__name__}.py")).stderr
    (tmp_path / "broken.py").write_text("import no_such_dependency")
    assert evaluate(tmp_path / "broken.py").exception.name == "no_such_dependency"
    assert all("--import" in one.params[-1].opts for one in main.commands.values())


def test_a_layer_may_be_called_decode():
    model = Bag(num_classes=2, vocab_size=5)
    model.decode = torch.nn.Linear(3, 4)
    assert model.decode(torch.ones(3)).shape == (4,) and "decode.weight" in model.state_dict()
    assert not model.can_decode()


def test_a_name_is_taken_only_by_another_class():
    first, again = (runpy.run_path(str(EXAMPLE))["SmallCaps"] for _ in range(2))
    assert first is not again is torchcaps.models.model_class("small-caps")
    for name in ("capsnet", "small-caps"):
        with pytest.raises(TorchcapsError, match="is taken by"):
            register_model(name)(Bag)
    with pytest.raises(TorchcapsError, match="needs a name"):
        register_model(Bag)


def lazy(self, *, num_classes, vocab_size):
    Model.__init__(self)
    self.head = torch.nn.LazyLinear(num_classes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": None}, "needs the input that it reads"),
        ({"recipes": {}}, 'a recipe called "default"'),
        ({"forward": Model.forward}, "needs the method forward"),
        ({"__init__": lambda self, classes: None}, "takes num_classes"),
        ({"__init__": lambda self, num_classes, vocab_size, size: None}, "needs the argument size"),
        ({"__init__": lazy}, "lazy layers"),
        ({"forward": lambda self, tokens: tokens}, "must return torchcaps.Output"),
    ],
)
def test_what_a_class_lacks_is_named(reviews_csv, tmp_path, changes, message):
    with pytest.raises(TorchcapsError, match=message):
        torchcaps.train(reviews_csv, model=type("Faulty", (Bag,), changes), out=tmp_path)
