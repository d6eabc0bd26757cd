"""A fine-tuned encoder under a routed head and under a linear one, on Zhao et al.'s five sets."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torchcaps.data import Dataset
from torchcaps.experiments import text, text_benchmarks
from torchcaps.experiments.backbones import made_up_encoder
from torchcaps.experiments.experiment import Budget, Experiment, Setup, Trial
from torchcaps.models.pretrained.architectures import SUGGESTED
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

_HEADS = ("capsule-head", "linear-head")
_SETS = list(text.SETS)[:5]


def _measure(cell: Cell, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    return {cell: 100 * outcome.figures["test"]["accuracy"]}


def _trials(setup: Setup) -> Iterator[Trial]:
    smoke = setup.budget == "smoke"
    options: dict[str, Any] = {"backbone": SUGGESTED["text"], "finetune": True}
    if smoke:
        options |= {"backbone": made_up_encoder().name, "epochs": 1, "progress": False}
    elif setup.budget == "cpu":
        options["epochs"] = 1
    for head in _HEADS:
        for column in _SETS[:1] if smoke else _SETS:
            data = text.made_up if smoke else partial(text.read, text.SETS[column])
            measure = partial(_measure, (head, column))
            yield Trial(head, column, data, {"model": head, **options}, measure, sample=text.fold)


EXPERIMENT = Experiment(
    name="finetuning",
    summary="Test accuracy (%) of a capsule head and of a linear one on a fine-tuned MiniLM",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(1, "about 40 minutes"),
        "paper": Budget(text.FOLDS, "about 10 hours"),
    },
    trials=_trials,
    averaged=_SETS,
    differences=(
        "This is in no paper. The figures in brackets are Zhao et al.'s for Capsule-B, which has "
        "word vectors and no pretrained encoder.",
        f"Both heads have the recipe `finetune`, on {SUGGESTED['text']}. That was pretrained on "
        "public text, which may overlap these sets.",
        "The `cpu` budget trains for one epoch, and `paper` for the recipe's four.",
        f"MR, Subj and CR bring no test split. Each seed tests on another of {text.FOLDS} folds.",
    ),
    published={
        (_HEADS[0], column): text_benchmarks.EXPERIMENT.published["Capsule-B", column]
        for column in _SETS
    },
)
