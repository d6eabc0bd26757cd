"""For every kind, `predict` on the test files gives the figure that `train` printed."""

import csv
import re

import nibabel
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import wavfile

import torchcaps
from torchcaps.cli import main

pytestmark = pytest.mark.usefixtures("reference_backend")
SIZES = {"train": 16, "test": 12}


def picture(path, rng, hint, form):
    pixels = rng.integers(0, 200, (16 + 4 * form, 16, 3)) + 20 * hint
    Image.fromarray(pixels.astype("u1")).convert(("L", "RGB")[form % 2]).save(f"{path}.png")


def sound(path, rng, hint, form):
    rate = 4000 * (1 + form)
    tone = np.sin(np.arange(rate // 5) * 2 * np.pi * (500 + 300 * hint) / rate)
    wavfile.write(f"{path}.wav", rate, (tone + rng.normal(0, 1, len(tone))).astype("f4") / 9)


def recording(path, rng, hint, form):
    time = np.arange(40 * (1 + form)) / (50 * (1 + form))
    columns = {"x": rng.normal(hint, 1, len(time)), "z": rng.normal(0, 1, len(time))}
    names = sorted(columns, reverse=form % 2)
    values = np.column_stack([time, *(columns[name] for name in names)])
    np.savetxt(f"{path}.csv", values, "%.4f", ",", header=",".join(["time", *names]), comments="")


def scan(path, rng, hint, form):
    affine = np.diag([(-1) ** form, 1, 1 + form / 2, 1])
    values = rng.normal(4 * hint, 15, (16, 16, 16)).astype("i2")
    nibabel.save(nibabel.Nifti1Image(values, affine), f"{path}.nii")


def document(path, rng, hint, form):
    words = rng.choice(
        ["salty", "sweet", "cold", f"dish{form}"], 6, p=[0.4 - hint / 5, 0.2, 0.2 + hint / 5, 0.2]
    )
    path.with_suffix(".txt").write_text(f"{' '.join(words)} {rng.integers(999)}")


def features(root, rng, form):
    for split, count in SIZES.items():
        rows = [
            {
                "size": "" if n == 3 else rng.normal(n % 2),
                "income": rng.normal(5e4, 9e3),
                "town": rng.choice(["Oslo", "Lima"]),
                "label": "ab"[n % 2],
            }
            for n in range(count)
        ]
        with (root / f"{split}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, np.roll([*rows[0]], form).tolist())
            writer.writeheader()
            writer.writerows(rows)
    return [root / "test.csv"]


def class_folders(write, root, rng, form):
    for split, count in SIZES.items():
        for n in range(count):
            (folder := root / split / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
            write(folder / f"{n:02}", rng, n % 2, form)
    return sorted((root / "test").glob("*/*"), key=lambda path: path.name)


def masks(root, rng, form):
    for split, count in SIZES.items():
        for n in range(count // 3):
            mask = np.kron(rng.random((4, 4 + form)) < 0.4, np.ones((4, 4), "u1"))
            image = (mask * 90 + rng.integers(0, 150, mask.shape)).astype("u1")
            for name, values in (("images", image), ("masks", mask)):
                (folder := root / split / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(values).save(folder / f"{n}.png")
    return sorted((root / "test/images").iterdir())


def dice(predictor, files):
    truths = [np.array(Image.open(one.parents[1] / "masks" / one.name)) for one in files]
    pairs = zip(predictor.predict(files), truths, strict=True)
    return np.mean([2 * (found * true).sum() / (found.sum() + true.sum()) for found, true in pairs])


def accuracy(predictor, files):
    return np.mean(
        [one.label == "ab"[n % 2] for n, one in enumerate(predictor.predict_files(files))]
    )


MODELS = {
    document: [],
    features: [],
    masks: ["--model", "unet", "--set", "channels=4,4"],
    **{
        write: ["--model", "cnn", "--set", "width=0.05"]
        for write in (picture, sound, recording, scan)
    },
}


@pytest.mark.parametrize("write", MODELS, ids=lambda write: write.__name__)
def test_also_after_init_on_data_of_another_form(write, tmp_path_factory, fuzz):
    @fuzz(2)
    @given(st.integers(0, 999), st.permutations(range(3)))
    def check(seed, forms):
        rng, flags = np.random.default_rng(seed), MODELS[write]
        for form in forms[:2]:
            root, run = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("run")
            whole = write in (features, masks)
            files = write(root, rng, form) if whole else class_folders(write, root, rng, form)
            words = ["train", root, "--out", run, "--epochs", 3, "--batch-size", 4, *flags]
            result = CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            printed, percent = re.search(r"test\b.*?(\d+\.\d+)( ?%)?", result.stdout).groups()
            figure = (dice if write is masks else accuracy)(torchcaps.load(run), files)
            assert figure == pytest.approx(float(printed) / (100 if percent else 1), abs=1e-3)
            flags = ["--init", run]

    check()
