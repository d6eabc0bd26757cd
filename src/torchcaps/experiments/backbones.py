"""`capsule-head` against logistic regression on the same frozen features."""

import functools
import string
import tempfile
from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
import torch

from torchcaps.comparison.baseline import judge, quick_baseline
from torchcaps.data import Dataset
from torchcaps.experiments import text, text_tables
from torchcaps.experiments.experiment import Budget, Experiment, Setup, Trial
from torchcaps.experiments.images import few_images
from torchcaps.inference.scoring import apply_model
from torchcaps.models.pretrained.architectures import extra, quietly
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

HEAD, UNROUTED, PROBE = "capsule-head", "Without routed votes", "Logistic regression"
_EACH = 10  # texts of a class


def _measure(row: str, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    plan, test = outcome.plan, outcome.plan.split["test"]
    model: Any = copy(outcome.classifier.model)
    model.head_weight = 0.0
    task = plan.task.with_thresholds(outcome.state.thresholds)
    answers = task.decide(apply_model(model, plan.store, test).numpy())
    found = {HEAD: outcome.figures["test"], UNROUTED: judge(answers, data, test)}
    if probe := quick_baseline(data, plan.split, plan.store):
        found[PROBE] = probe.figures
    return {(row, column): 100 * figures["macro_f1"] for column, figures in found.items()}


def _few_of_each(data: Dataset, seed: int) -> Dataset:
    rows = np.random.default_rng(seed).permutation(data.splits["train"])
    each = [rows[data.targets[rows] == label][:_EACH] for label in range(len(data.labels))]
    return text_tables.only(data, np.sort(np.concatenate([*each, data.splits["test"]])))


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
    def trial(row: str, part: str, data: Any, sample: Any, **options: Any) -> Trial:
        options = {"backbone": "auto", **options}
        return Trial(row, part, data, options, functools.partial(_measure, row), sample=sample)

    if setup.budget == "smoke":
        tiny = {"backbone": made_up_encoder().name, "epochs": 1, "progress": False}
        yield trial("One label", "texts", text.made_up, text.fold, **tiny)
        return
    yield trial("BANKING77, ten a class", "texts", text_tables.banking, _few_of_each)
    for row, (data, size) in text_tables.TABLES.items():
        yield trial(row, "texts", data, functools.partial(text_tables.sample, size))
    for row, (data, sample) in few_images.SETS.items():
        yield trial(row, "images", data, sample, image_size=112 if setup.budget == "cpu" else 224)


EXPERIMENT = Experiment(
    name="backbones",
    summary="Test macro-F1 (%) of a capsule head and of a linear probe on frozen encoders",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(3, "about 2 hours"),
        "paper": Budget(3, "hours"),
    },
    trials=_trials,
    differences=(
        "This is in no paper. It gives `--backbone auto` the sets and splits of `text-tables` and "
        "`few-images`. Images have 112 pixels a side in the `cpu` budget, and 224 in `paper`.",
        "The regression is the baseline that `train` prints. Its pooling and penalty are chosen on "
        "validation data, on which it then trains too.",
        "The head's own probe also reads earlier layers and n-grams. Without routed votes is the "
        "same trained model with `head_weight` at 0.",
        "The encoders were pretrained on public data, which may overlap these sets.",
    ),
)
