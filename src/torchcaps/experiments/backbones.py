"""`capsule-head` against logistic regression on the same frozen features."""

import functools
import string
import tempfile
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchcaps.comparison.linear import fit_probe, pooled_rows
from torchcaps.data import Dataset
from torchcaps.data.named import data_home
from torchcaps.experiments import text, text_benchmarks
from torchcaps.experiments.experiment import Budget, Experiment, Setup, Trial
from torchcaps.inference.scoring import apply_model
from torchcaps.kinds.pretrained.features import FeatureStore
from torchcaps.models.pretrained.architectures import SUGGESTED, extra, quietly
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

HEAD, UNROUTED, PROBE = "capsule-head", "Without routed votes", "Logistic regression"
# Of CIFAR-10, for training, validation and testing.
_CIFAR_SIZES = {"train": 1000, "validation": 500, "test": 2000}


def _measure(column: str, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    assert isinstance(outcome.store, FeatureStore)
    pooled, split = outcome.store.pooled(), outcome.classifier.run.split()
    scores = fit_probe(pooled, data, split, "accuracy").scores(pooled_rows(pooled, split["test"]))
    probe = float(np.mean(scores.argmax(1) == data.targets[split["test"]]))
    model: Any = copy(outcome.classifier.model)
    model.head_weight = 0.0
    answers = apply_model(model, outcome.store, split["test"]).argmax(1).numpy()
    unrouted = float(np.mean(answers == data.targets[split["test"]]))
    found = {HEAD: outcome.figures["test"]["accuracy"], UNROUTED: unrouted, PROBE: probe}
    return {(row, column): 100 * share for row, share in found.items()}


def _cifar() -> Dataset:
    data = text.read("cifar10")
    rng = np.random.default_rng(0)
    train, validation, test = _CIFAR_SIZES.values()
    own = rng.permutation(data.splits["train"])[: train + validation]
    rows = np.concatenate([own, rng.permutation(data.splits["test"])[:test]])
    parts = np.split(np.arange(len(rows)), [train, train + validation])
    splits = dict(zip(_CIFAR_SIZES, parts, strict=True))
    return replace(data, inputs=data.inputs[rows], targets=data.targets[rows], splits=splits)


@functools.cache
def made_up_encoder() -> tempfile.TemporaryDirectory[str]:
    """A tiny random encoder of letters for the `smoke` budget. It lasts as long as the process."""
    transformers, folder = extra("transformers"), tempfile.TemporaryDirectory()
    pieces = [prefix + one for prefix in ("", "##") for one in string.ascii_lowercase + "012345678"]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes)
    with torch.random.fork_rng(devices=[]), quietly():
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(folder.name)
    ids = {piece: number for number, piece in enumerate(vocabulary)}
    transformers.BertTokenizer(vocab=ids).save_pretrained(folder.name)
    return folder


def _trials(setup: Setup) -> Iterator[Trial]:
    def trial(column: str, data: Any, **options: Any) -> Trial:
        return Trial(HEAD, column, data, options, functools.partial(_measure, column))

    def text_trial(column: str) -> Trial:
        held = {"test_fraction": 0.1} if column in ("MR", "Subj", "CR") else {}
        data = functools.partial(text.read, text.SETS[column])
        return trial(column, data, backbone=SUGGESTED["text"], **held)

    if setup.budget == "smoke":
        yield trial("MR", text.made_up, backbone=made_up_encoder().name, epochs=1, progress=False)
        return
    images = {"backbone": SUGGESTED["image"], "image_size": 112 if setup.budget == "cpu" else 224}
    yield trial("CIFAR-10", _cifar, **images)
    grocery = Path(data_home(), "own-images", "grocery")
    if grocery.is_dir():
        yield trial("Grocery", functools.partial(text.read, grocery), **images)
    yield from map(text_trial, text.SETS)


EXPERIMENT = Experiment(
    name="backbones",
    summary="Test accuracy (%) of a capsule head and of a linear probe on frozen encoders",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(1, "about 30 minutes"),
        "paper": Budget(3, "hours"),
    },
    trials=_trials,
    differences=(
        "This is in no paper. The figures in brackets are Zhao et al.'s for Capsule-B, which has "
        "word vectors and no pretrained encoder. A tenth of MR, Subj and CR is tested on.",
        f"The encoders are {SUGGESTED['text']} and {SUGGESTED['image']}. Images have 112 pixels "
        "a side in the `cpu` budget, and 224 in `paper`.",
        "The probe's pooling (the mean, or the class token) and C (13 values from 1e-4 to 100) "
        "are chosen on validation for each set. The head has its default recipe everywhere.",
        "The head's own probe also reads earlier layers, n-grams and the validation examples. "
        "Without routed votes is the same trained model with `head_weight` at 0.",
        "CIFAR-10 is a sample: 1,000 images for training, 500 for validation and 2,000 for "
        "testing. Grocery is own-images/grocery in the data folder, if that exists.",
        "Our copy of AG's News has a quarter of the training rows and no titles, so its figures "
        "cannot be compared with the paper's.",
        "all-MiniLM-L6-v2 was pretrained on public text, which may overlap these sets.",
    ),
    published={
        (HEAD, column): text_benchmarks.EXPERIMENT.published["Capsule-B", column]
        for column in text.SETS
    },
)
