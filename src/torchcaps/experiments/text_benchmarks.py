"""Zhao et al. (2018): seven models on six sets of texts."""

from collections.abc import Iterator

from torchcaps.experiments import text
from torchcaps.experiments.experiment import Budget, Experiment, Setup, Trial, by_cell

_LATE = "Capsule-B, tuned late"
# On held-out training rows, longer training gained two points on TREC, and nothing on CR.
_TUNED_LATE = {
    "embeddings": "tuned",
    "recipe.epochs": 14,
    "recipe.frozen_epochs": 11,
    "recipe.max_validation": 0,
}


def _trials(setup: Setup) -> Iterator[Trial]:
    columns = ("MR", "TREC") if setup.budget == "smoke" else text.SETS
    for row, (model, arguments) in text.MODELS.items():
        for column in columns:
            yield text.accuracy_trial(setup, row, column, model, arguments)
    for column in columns if setup.budget == "cpu" else ():
        yield text.accuracy_trial(setup, _LATE, column, "capsule-b", _TUNED_LATE)


EXPERIMENT = Experiment(
    name="text-benchmarks",
    summary="Test accuracy (%) of seven models on six sets of texts",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(text.FOLDS, "about 4 hours"),
        "paper": Budget(text.FOLDS, "days"),
    },
    trials=_trials,
    takes_vectors=True,
    averaged=list(text.SETS)[:5],
    differences=(
        *text.DIFFERENCES,
        f"{_LATE} is in no paper. It trains for 14 epochs, the word vectors too in the last "
        "three, and holds out no rows for validation.",
        "Our copy of AG's News has a quarter of the training rows and no titles, so its figures "
        "cannot be compared with the paper's, and the mean leaves it out.",
        "Of the paper's figures, those of LSTM, BiLSTM and Capsule-A, and the CNNs' on AG's News, "
        "have not been checked against the publication.",
    ),
    published=by_cell(
        list(text.SETS),
        {
            "LSTM": (75.9, 80.6, 89.3, 86.8, 78.4, 86.1),
            "BiLSTM": (79.3, 83.2, 90.5, 89.6, 82.1, 88.2),
            "CNN-rand": (76.1, 82.7, 89.6, 91.2, 79.8, 92.2),
            "CNN-static": (81.0, 86.8, 93.0, 92.8, 84.7, 91.4),
            "CNN-non-static": (81.5, 87.2, 93.4, 93.6, 84.3, 92.3),
            "Capsule-A": (81.3, 86.4, 93.3, 91.8, 83.8, 92.1),
            "Capsule-B": (82.3, 86.8, 93.8, 92.8, 85.1, 92.6),
        },
    ),
)
