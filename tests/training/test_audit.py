import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.cli import main


def worst(found, count):
    return sorted(row["index"] for row in found[:count])


def test_a_table_of_texts(reviews, write_csv, tmp_path):
    rows = list(dict(reviews(150)).items())
    truth = rows[7][1]
    rows[7] = (rows[7][0], next(label for _, label in rows if label != truth))
    rows = [(text, f"={label}") for text, label in rows]
    table, out = write_csv(tmp_path / "reviews.csv", rows), tmp_path / "doubts.csv"
    result = CliRunner().invoke(main, ["audit", str(table), "--json", "--out", str(out)])
    found = json.loads(result.stdout)
    assert found == torchcaps.audit(table)
    assert sorted(row["index"] for row in found) == list(range(len(rows)))
    assert (found[0]["index"], found[0]["label"]) == (7, rows[7][1])
    assert found[0]["suggested"] == f"={truth}"
    assert found[0]["doubt"] > 0.9 > 0.5 > found[1]["doubt"]
    written = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert (len(written), written[0]["suggested"]) == (len(rows), f"'={truth}")
    assert found[0]["name"] in CliRunner().invoke(main, ["audit", str(table)]).stdout
    assert "is the data" in CliRunner().invoke(main, ["audit", str(out), "--out", str(out)]).output


@pytest.mark.parametrize("backbone", [None, "vit"])
def test_images(backbone, bars, request):
    images, labels = bars((30, 30, 30))
    labels[[3, 50]] = (labels[[3, 50]] + 1) % 3
    backbone = backbone and request.getfixturevalue(backbone)
    assert worst(torchcaps.audit((images, labels), backbone=backbone), 2) == [3, 50]


@pytest.mark.parametrize(
    ("kind", "shape"), [("features", (4,)), ("signal", (2, 32)), ("volume", (1, 8, 8, 8))]
)
@pytest.mark.parametrize("task", ["several", "number"])
def test_other_kinds_and_tasks(kind, shape, task):
    rng = np.random.default_rng(0)
    classes, patterns = np.arange(80) % 2, rng.normal(size=(2, *shape))
    inputs = (patterns[classes] + 0.1 * rng.normal(size=(80, *shape))).astype(np.float32)
    classes[5] = 0
    targets = [[["a"], ["a", "b"]][one] for one in classes]
    if task == "number":
        targets = classes + rng.normal(size=80) / 50
    first = torchcaps.audit((inputs, targets), kind=kind)[0]
    assert first["index"] == 5
    assert first["suggested"] == (pytest.approx(1, abs=0.2) if task == "number" else ["a", "b"])


def test_copies_do_not_vouch_for_each_other(reviews):
    rows = list(dict(reviews(150)).items())
    wrong = next(label for _, label in rows if label != rows[0][1])
    rows = [(f"{rows[0][0]} quokka", wrong)] * 5 + rows[1:]
    found = torchcaps.audit(tuple(zip(*rows, strict=True)))
    assert worst(found, 5) == list(range(5))
    assert found[4]["doubt"] > 0.8


def test_a_weak_model_says_so():
    images = np.random.default_rng(0).integers(0, 256, (60, 16, 16), np.uint8)
    with pytest.warns(TorchcapsWarning, match="its own mistakes. backbone='auto'"):
        torchcaps.audit((images, np.arange(60) % 4))


def test_mistakes(reviews_csv, request):
    with pytest.raises(TorchcapsError, match="has masks"):
        torchcaps.audit(request.config.rootpath / "tests/runs/format_v1/data/masks.npz")
    with pytest.raises(TorchcapsError, match="at least 10 examples"):
        torchcaps.audit((["so salty", "so rude", "rude"], ["a", "b", "b"]))
    with pytest.raises(TorchcapsError, match="has no epochs="):
        torchcaps.audit(reviews_csv, epochs=3)
