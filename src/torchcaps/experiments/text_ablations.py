"""Zhao et al. (2018): what each part of Capsule-B is worth, and what else its accuracy needs."""

from collections.abc import Iterator
from typing import Any

from torchcaps.experiments import text
from torchcaps.experiments.experiment import Budget, Experiment, Setup, Trial, by_cell

_ZHAO = {"leaky": True, "amend": True}
_SABOUR = {"leaky": False, "amend": False}
_VARIANTS: dict[str, dict[str, Any]] = {
    "Zhao's routing": _ZHAO,
    "1 iteration": _ZHAO | {"iterations": 1},
    "5 iterations": _ZHAO | {"iterations": 5},
    "No leak": _ZHAO | {"leaky": False},
    "No orphan": _ZHAO | {"orphan": False},
    "No amendment": _ZHAO | {"amend": False},
    "Sabour's routing": _SABOUR,
    # Beyond the paper.
    "Sabour's, 1 iteration": _SABOUR | {"iterations": 1},
    "Sabour's, squash constant 1": _SABOUR | {"squash_constant": 1.0},
    "Sabour's, negative weight 0.25": _SABOUR | {"negative_weight": 0.25},
    "Sabour's, Xavier weights": _SABOUR | {"init": "xavier"},
    "Sabour's, all matrices shared": _SABOUR | {"shared": True},
    "Sabour's, no convolutional capsules": _SABOUR | {"conv_types": 0},
    "Sabour's, spread loss": _SABOUR | {"loss": "spread"},
    "Sabour's, cross-entropy": _SABOUR | {"loss": "cross-entropy"},
}


def _trials(setup: Setup) -> Iterator[Trial]:
    for row, arguments in _VARIANTS.items():
        for column in ("MR",) if setup.budget == "smoke" else ("MR", "TREC"):
            yield text.accuracy_trial(setup, row, column, "capsule-b", arguments)


EXPERIMENT = Experiment(
    name="text-ablations",
    summary="Test accuracy (%) of Capsule-B with one part changed",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(text.FOLDS, "about 2 hours"),
        "paper": Budget(text.FOLDS, "days"),
    },
    trials=_trials,
    takes_vectors=True,
    differences=(
        *text.DIFFERENCES,
        "Zhao's routing has the leak and the amendment; Sabour's has neither, and is our default.",
        "The paper's figures have not been checked against the publication.",
    ),
    published=by_cell(
        ["MR"],
        {
            "Zhao's routing": (82.3,),
            "1 iteration": (81.4,),
            "5 iterations": (81.6,),
            "No leak": (81.7,),
            "No orphan": (81.9,),
            "No amendment": (82.1,),
            "Sabour's routing": (81.4,),
        },
    ),
)
