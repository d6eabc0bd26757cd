"""An export takes seconds, so there is one for each model, which the tests share.

Routings, presets and kinds of label are spread over those, in place of every combination.
"""

import functools
import io
import logging
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress

import numpy as np
import pytest

import torchcaps

_TRUNK = {"width": 0.25, "blocks": [1, 1, 1]}
_CAPSULES = {"embedding_dim": 8, "filters": 8, "primary_types": 2, "dim": 4, "iterations": 1}
# Long words, words that hold others, a compound, and one whose letters have marks.
_KNOWN = ["服务", "服务员", "好吃", "well-made", "น้ำ", "น้ำแข็ง", "u.s.", "café", "服" * 25]
_CASES = {
    "bilstm": ("topics", {"set": {"hidden": 6, "embedding_dim": 8}}),
    "capsnet": ("bars", {"set": {"conv_channels": 8, "primary_types": 2, "iterations": 2}}),
    # This preset fixes the length.
    "capsule-a": ("reviews", {"set": {"preset": "paper", "conv_types": 0, **_CAPSULES}}),
    "capsule-b": ("reviews", {"routing": "uniform", "set": {"kernel_sizes": [4], **_CAPSULES}}),
    "capsule-head": ("reviews", {"routing": "random", "backbone": "bert"}),
    "capsule-head-image": (
        "bars",
        {"routing": "inverted-dot-product", "backbone": "vit", "finetune": True}
        | {"model": "capsule-head", "image_size": (16, 24), "set": {"iterations": 2}},
    ),
    "cnn": ("signals", {"set": _TRUNK}),
    "deepcaps": (
        "bars",
        {"set": {"stem_channels": 8, "types": [2] * 4, "iterations": 2, "normalise": False}},
    ),
    "segcaps": ("masks", {"routing": "uniform", "set": {"types": [1, 1, 2], "dims": [4] * 3}}),
    "ucaps": ("scans", {"set": {"types": [1, 2, 1, 1], "dims": [4] * 4, "iterations": 2}}),
    "unet": ("masks", {"set": {"channels": [8, 8]}}),
    "efficient-capsnet": ("bars", {"set": {"channels": [4, 4, 4], "primary_types": 2}}),
    "feature-capsnet": ("features", {"set": {"hidden": [8]}}),
    "linear-head": ("topics", {"backbone": "bert"}),
    "matrix-capsnet": (
        "bars",
        {"set": {"conv_channels": 4, "primary_types": 2, "conv_types": [2, 2], "iterations": 2}}
        | {"epochs": 5, "batch_size": 16},  # Before that, its scores hardly depend on the image.
    ),
    "mff-capsnet": (
        "bars",
        {"routing": "uniform", "set": {**_TRUNK, "primary_types": 2, "max_pool": True}},
    ),
    "ngram-capsnet": ("mixed", {"set": {"filters": 8, "phrase_tokens": 9}, "max_length": 12}),
    "text-cnn": ("mixed", {"set": {"kernel_sizes": [3], "filters": 8}, "max_length": 12}),
}


@pytest.fixture(autouse=True)
def _needs_the_extra():
    for module in ("onnx", "onnxscript", "onnxruntime"):
        pytest.importorskip(module)


@pytest.fixture(scope="session")
def _train(request, tmp_path_factory, reviews, write_csv, write_vectors):
    fixture = request.getfixturevalue

    def train(name):
        folder = tmp_path_factory.mktemp("export")
        data, own = _CASES[name]
        options = {"model": name, "epochs": 2, "batch_size": 32, "lr": 0.01, "device": "cpu", **own}
        if "backbone" in own:
            options["backbone"] = fixture(own["backbone"])
        if data == "signals":
            from torchcaps.sklearn import CapsuleClassifier

            signals = np.random.default_rng(0).normal(5, 3, (60, 2, 120))
            fitted = CapsuleClassifier(model=name, epochs=1, model_args=own["set"])
            fitted.fit(signals, np.arange(60) % 3).save(folder / "run")
            return torchcaps.load(folder / "run"), folder
        if data in ("masks", "scans"):
            pixels = np.random.default_rng(0).random((8, *[16] * (2 if data == "masks" else 3)))
            path = pixels, pixels > 0.5
        elif data == "features":
            path = np.random.default_rng(0).normal(size=(60, 5)), np.arange(60) % 3
        elif data == "bars":
            path = fixture("bars_folder")
        else:
            rows = reviews(120, several=data == "topics")
            if data == "topics":
                options["label_separator"] = "|"
            if data == "mixed":
                rows += [(f"{word} 很好 น้ำ", "好吃") for word in _KNOWN * 2]
                words = [*_KNOWN, *sorted({word for text, _ in rows for word in text.split()})]
                options["vectors"] = write_vectors(folder / "vectors.txt", words)
            path = write_csv(folder / "texts.csv", rows)
        return torchcaps.train(path, out=folder / "run", progress=False, **options), folder

    return train


@pytest.fixture(scope="session")
def _one_operator_table():
    """Torch has onnxscript build the same table for every export, which takes a second."""
    with pytest.MonkeyPatch.context() as patch:
        with suppress(ImportError, AttributeError):  # It is private, and only time depends on it.
            from torch.onnx._internal._lazy_import import onnxscript_apis as apis

            patch.setattr(apis, "get_torchlib_ops", functools.cache(apis.get_torchlib_ops))
        yield


@pytest.fixture(scope="session")
def exported(_train, _one_operator_table):
    """A function from a case's name to its classifier and its file. Neither is to be changed."""

    @functools.cache
    def export(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TORCHCAPS_BACKEND", "reference")
            with warnings.catch_warnings(action="ignore"):  # of so little training
                classifier, folder = _train(name)
            patch.setenv("TORCHCAPS_BACKEND", "fused")  # which an export must override
            chatter = io.StringIO()
            handlers = [logging.StreamHandler(chatter)]
            patch.setattr(logging.getLogger("torch.onnx"), "handlers", handlers)
            with (
                redirect_stdout(chatter),
                redirect_stderr(chatter),
                warnings.catch_warnings(record=True) as warned,
            ):
                file = torchcaps.export_onnx(classifier, folder / "model.onnx")
        assert not chatter.getvalue() and not warned
        return classifier, file

    return export
