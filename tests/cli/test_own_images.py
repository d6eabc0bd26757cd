"""Training on a user's photos, and then evaluating and predicting."""

import json
import logging
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import torchcaps
from torchcaps.cli import main
from torchcaps.data import read_dataset
from torchcaps.kinds.image.kind import WORKING_SIDE, ImageKind
from torchcaps.models import ModelSpec
from torchcaps.training.options import TrainOptions

pytestmark = pytest.mark.filterwarnings("ignore:Skipping 1 unreadable")
CLASSES = ("top", "中", "bottom")


def command(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"])
    return result, [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def photos(tmp_path_factory, bars):
    folder = tmp_path_factory.mktemp("data") / "photos"
    for index, (image, label) in enumerate(zip(*bars((30, 30, 30)), strict=True)):
        (folder / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / CLASSES[label] / f"{index}.png")
    (folder / "top/0-broken.png").write_bytes(b"no image")
    return folder


@pytest.fixture(scope="module")
def options(tiny):
    return {**tiny, "model": "capsnet", "epochs": 8}


@pytest.fixture(scope="module")
def run(tmp_path_factory, photos, options):
    out = tmp_path_factory.mktemp("runs") / "photos"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHCAPS_BACKEND", "reference")
        torchcaps.train(photos, out=out, **options)
    return out


def test_resume_and_evaluate_skip_the_same_image(run, photos, options):
    torchcaps.train(photos, out=run, resume=True, **options)
    result, (report,) = command("evaluate", run)
    assert (report["split"], report["examples"], report["accuracy"]) == ("test", 14, 1)
    assert "0-broken.png" in result.stderr


@pytest.mark.parametrize("classes", [CLASSES[1:], CLASSES[1:2]])
def test_evaluate_on_some_classes(run, photos, tmp_path, classes):
    for name in classes:
        shutil.copytree(photos / name, tmp_path / name)
    _, (report,) = command("evaluate", run, tmp_path)
    assert (report["examples"], report["accuracy"]) == (30 * len(classes), 1)


def test_predict_a_table(run, photos, tmp_path):
    for name in CLASSES:
        shutil.copy(max((photos / name).iterdir()), tmp_path / f"{name}.png")
    (tmp_path / "scan.dcm").write_bytes(b"")
    rows = "1,top.png\n2,scan.dcm\n3,\n4,中.png\n5,bottom.png\n"
    (tmp_path / "new.csv").write_text("id,photo\n" + rows, encoding="utf-8")
    result, answers = command("predict", run, tmp_path / "new.csv", "--text-column", "photo")
    assert [(one["row"], one["label"]) for one in answers] == [(1, "top"), (4, "中"), (5, "bottom")]
    first, second = (line for line in result.stderr.splitlines() if line.startswith("Error"))
    assert result.exit_code == 2 and "row 2" in first and "pydicom" in first and "row 3" in second


def test_predict_arrays(run, bars, tmp_path):
    images, labels = bars((2, 2, 2), seed=5)
    np.savez(tmp_path / "several", x=images / 255, y=labels)
    np.save(tmp_path / "one", images[0])
    _, answers = command("predict", run, tmp_path / "several.npz", tmp_path / "one.npy")
    assert [one["label"] for one in answers] == [CLASSES[label] for label in (*labels, labels[0])]
    assert [one.get("row") for one in answers] == [1, 2, 3, 4, 5, 6, None]


def test_size_is_chosen_and_told(tmp_path, caplog):
    side = WORKING_SIDE
    for number, (sizes, expected) in enumerate(
        [
            ([(20, 24)] * 3, (20, 24)),
            ([(20, 24), (18, 18), (30, 60)], (20, 24)),
            ([(300, 400), (600, 800), (500, 100)], (round(side * 3 / 4), side)),
        ]
    ):
        for label, size in enumerate(sizes):
            (folder := tmp_path / str(number) / str(label)).mkdir(parents=True)
            Image.new("L", size[::-1]).save(folder / "a.png")
        dataset = read_dataset(tmp_path / str(number))
        caplog.clear()
        with caplog.at_level(logging.INFO, "torchcaps"):
            fitted = ImageKind().fit(
                dataset,
                np.arange(3),
                ModelSpec.resolve("capsnet", {"num_classes": 3}),
                TrainOptions(),
            )
        assert fitted.store.batch(np.arange(3)).shape == (3, 1, *expected)
        assert "{}x{}".format(*expected) in caplog.text
