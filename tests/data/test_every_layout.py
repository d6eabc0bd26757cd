"""Every kind and task in every layout that can hold it, through train, evaluate and predict."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from torchcaps.cli import main

pytestmark = pytest.mark.usefixtures("reference_backend")
COUNT = 12
SHAPES = {"image": (16, 16), "signal": (32,), "features": (5,), "volume": (16, 16, 16)}
SMALL = ["--model", "cnn"]
MODELS = {
    "features": [],
    "text": ["--model", "text-cnn", "--set", "embedding_dim=4", "--set", "filters=4"],
    "segment": ["--model", "unet", "--set", "channels=4,4"],
}


def examples(kind, task):
    if kind == "text":
        inputs = [f"the soup of day {n} was {('cold', 'good')[n % 2]}" for n in range(COUNT)]
    else:
        inputs = np.random.default_rng(0).integers(0, 256, (COUNT, *SHAPES[kind]), np.uint8)
    if kind == "signal":
        inputs = np.cumsum(inputs // 32, 1, np.uint8) + inputs[:, :1] // 8
    if task == "segment":
        return inputs, (inputs > 127).astype(np.uint8)
    return inputs, [n + 0.5 if task == "regress" else "ab"[n % 2] for n in range(COUNT)]


def save(stem, value):
    stem.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(value, str):
        (path := stem.with_suffix(".txt")).write_text(value)
    elif value.ndim == 2:
        Image.fromarray(value).save(path := stem.with_suffix(".png"))
    else:
        np.save(path := stem.with_suffix(".npy"), value)
    return path


def table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def class_folders(root, inputs, targets):
    for n, (one, target) in enumerate(zip(inputs, targets, strict=True)):
        save(root / str(target) / str(n), one)
    return root, root


def table_of_files(root, inputs, targets):
    files = [save(root / "files" / str(n), one).relative_to(root) for n, one in enumerate(inputs)]
    path = table(root / "a.csv", [("file", "label"), *zip(files, targets, strict=True)])
    return path, root / "files"


def table_of_values(root, inputs, targets):
    cells = [[one] if isinstance(one, str) else one.ravel().tolist() for one in inputs]
    names = [f"p{n}" for n in range(len(cells[0]))] if cells[0][1:] else ["text"]
    rows = [[*one, target] for one, target in zip(cells, targets, strict=True)]
    return (table(root / "a.csv", [[*names, "label"], *rows]),) * 2


def arrays(root, inputs, targets):
    np.savez(root / "a.npz", x=inputs, y=targets)
    return (root / "a.npz",) * 2


def archive(root, inputs, targets):
    rows = (f"{','.join(map(str, x))}:{y}\n" for x, y in zip(inputs, targets, strict=True))
    (root / "a.ts").write_text("@data\n" + "".join(rows))
    return (root / "a.ts",) * 2


def mask_folders(root, inputs, targets):
    for n, (one, mask) in enumerate(zip(inputs, targets, strict=True)):
        save(root / "images" / str(n), one)
        save(root / "masks" / str(n), mask)
    return root, root / "images"


LABELLED, MASKED = ("classify", "regress"), ("segment",)
LAYOUTS = [
    (class_folders, "image text signal volume", LABELLED),
    (table_of_files, "image signal volume", LABELLED),
    (table_of_values, "image text signal features", LABELLED),
    (arrays, "image signal volume features", LABELLED),
    (arrays, "image volume", MASKED),
    (archive, "signal", LABELLED),
    (mask_folders, "image volume", MASKED),
]


def command(*words):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("layout", "kind", "task"),
    [(one, k, task) for one, kinds, tasks in LAYOUTS for k in kinds.split() for task in tasks],
)
def test_it_trains_evaluates_and_predicts(tmp_path, layout, kind, task):
    (root := tmp_path / "data").mkdir()
    (data, inputs), run = layout(root, *examples(kind, task)), tmp_path / "run"
    flags = ["--task", task] if layout is class_folders else []
    found = json.loads(command("inspect", data, "--json", *flags))
    assert (found["kind"], found["task"], found["examples"]) == (kind, task, COUNT)
    model = MODELS.get(task) or MODELS.get(kind, SMALL)
    command("train", data, "--out", run, "--epochs", 1, *model, *flags)
    report = json.loads(command("evaluate", run, "--json", "--split", "all"))
    assert report["examples"] == COUNT
    assert {"classify": "accuracy", "regress": "mae", "segment": "dice"}[task] in report
    assert len(command("predict", run, inputs, "--json").splitlines()) == COUNT
