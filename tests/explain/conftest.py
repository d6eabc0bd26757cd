"""Tiny runs of every kind that the page must handle. None is to be changed."""

import warnings

import numpy as np
import pytest
import soundfile

import torchcaps

# What a page or a plot might take for markup, a template or mathematics.
AWKWARD = {"food": "<script>alert(1)</script>", "price": "{{x}} $a_b$ $^$", "staff": "服务态度"}
_TEXT = {"embedding_dim": 8, "filters": 8, "primary_types": 2, "conv_types": 2, "dim": 4}


@pytest.fixture(autouse=True)
def _reference(reference_backend):
    """No test here is about kernels."""


@pytest.fixture
def selective(monkeypatch):
    """Any routing that is not exactly uniform gets its pictures, as a tiny model's would not."""
    monkeypatch.setattr("torchcaps.explain.routing._NEARLY_UNIFORM", 1)


@pytest.fixture(scope="session")
def awkward():
    return AWKWARD


@pytest.fixture(scope="session")
def fit(tmp_path_factory):
    def train(data, **options):
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
            patch.setenv("TORCHCAPS_BACKEND", "reference")
            warnings.simplefilter("ignore", torchcaps.TorchcapsWarning)
            options = {"epochs": 1, "device": "cpu", "augment": "none", **options}
            return torchcaps.train(data, out=tmp_path_factory.mktemp("run"), **options)

    return train


@pytest.fixture(scope="session")
def fit_text(fit, reviews_csv):
    def train(model="capsule-a", data=reviews_csv, epochs=1, **arguments):
        return fit(data, model=model, epochs=epochs, lr=0.02, set=_TEXT | arguments)

    return train


@pytest.fixture(scope="session")
def capsnet(finished_run):
    return torchcaps.load(finished_run)


@pytest.fixture(scope="session")
def text_capsules(fit_text, reviews, write_csv, tmp_path_factory):
    """Capsule-A on awkward labels, a few of them wrong."""
    rows = [(text, AWKWARD[label]) for text, label in reviews(300)]
    rows += [(f"{text} <b>rude</b>", AWKWARD["food"]) for text, _ in reviews(12, seed=1)]
    table = write_csv(tmp_path_factory.mktemp("data") / "{{y}}&<i>.csv", rows)
    return fit_text(data=table, epochs=8)


@pytest.fixture(scope="session")
def several_labels(fit_text, reviews, write_csv, tmp_path_factory):
    table = write_csv(tmp_path_factory.mktemp("data") / "tags.csv", reviews(200, several=True))
    return fit_text("capsule-b", table, epochs=2)


@pytest.fixture(scope="session")
def noise_folder(write_idx, tmp_path_factory):
    def write(classes, shape, each=8):
        folder, labels = tmp_path_factory.mktemp("noise"), np.arange(classes * each) % classes
        images = np.random.default_rng(0).integers(0, 256, (len(labels), *shape), dtype=np.uint8)
        write_idx(folder / "train-images-idx4-ubyte", images)
        write_idx(folder / "train-labels-idx1-ubyte", labels.astype(np.uint8))
        return folder

    return write


@pytest.fixture(scope="session")
def small_cnn():
    return {"model": "cnn", "set": {"channels": [4, 4, 4], "blocks": [1, 1, 1]}}


@pytest.fixture(scope="session")
def sounds(fit, small_cnn, tmp_path_factory):
    """On half a second of noise, with or without a beep."""
    folder, rng = tmp_path_factory.mktemp("sounds"), np.random.default_rng(0)
    for number in range(24):
        samples = rng.normal(0, 0.01, 4000)
        samples[1000:1800] += number % 2 * 0.5 * np.sin(np.arange(800))
        (home := folder / ("hiss", "tone")[number % 2]).mkdir(exist_ok=True)
        soundfile.write(home / f"{number}.wav", samples, 8000)
    return fit(folder, **small_cnn)


@pytest.fixture(scope="session")
def mff(fit, noise_folder):
    """On colour images that are wider than high."""
    arguments = {"width": 0.125, "blocks": [1, 1, 1], "primary_types": 2, "class_dim": 2}
    return fit(noise_folder(2, (16, 24, 3)), model="mff-capsnet", recipe="small", set=arguments)
