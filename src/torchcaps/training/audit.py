"""Finding wrong labels: each example is answered by a quick model that has not seen it."""

from typing import Any, NamedTuple

import numpy as np
import torch

from torchcaps.data import Dataset, read_dataset
from torchcaps.data.copies import copy_groups
from torchcaps.data.groups import group_numbers
from torchcaps.errors import TorchcapsError, logger, option, warn
from torchcaps.inference.device import choose_device
from torchcaps.inference.selection import Data
from torchcaps.kinds import kind_named
from torchcaps.kinds.matrices import flat_inputs, tfidf
from torchcaps.kinds.pretrained.features import FeatureStore
from torchcaps.models import ModelSpec, model_class
from torchcaps.models.solving import solve_margins
from torchcaps.report.comparison import METRICS
from torchcaps.tasks import Classification, Task, calibration, task_of
from torchcaps.tasks.splits import inseparable
from torchcaps.training.options import TrainOptions
from torchcaps.training.plan import with_backbone_chosen

FOLDS = 5
_FEWEST = 2 * FOLDS
_LANDMARKS, _MOST_VALUES = 1500, 200_000_000
# Both penalties are stronger than clean labels would need.
_RIDGE_PENALTY, _TFIDF_SCALE = 0.3, 0.5
WEAK = 0.6  # Below this figure, the quick model's own mistakes crowd out the wrong labels.
_USUAL_ERRORS = 0.5  # A number that is 4.5 median errors, or 3 deviations, off has a doubt of 0.9.


class Doubts(NamedTuple):
    """For each example its label, the answer out of fold and the doubt; and how good those are.

    Attributes:
        figure: The task's criterion of the answers, which is named `criterion`.
    """

    labels: list[Any]
    suggested: list[Any]
    doubts: np.ndarray
    criterion: str
    figure: float

    def ranking(self) -> list[int]:
        return np.argsort(-self.doubts, kind="stable").tolist()


def audit(
    data: Data,
    *,
    backbone: str | None = None,
    image_size: Any = None,
    device: str | None = None,
    seed: int = 0,
    **options: Any,
) -> list[dict[str, Any]]:
    """Rank all examples, of every split, by how likely their label is to be wrong.

    Args:
        data: As for `train`.
        backbone: A pretrained encoder, or `auto`, whose features the quick model reads. Photos
            need one.
        image_size: As for `train`.
        device: As for `train`.
        seed: Draws the folds.
        **options: How to read `data`, as for `train`.

    Returns:
        For each example, the worst first: its `name`, its `index` in the data, its `label`, the
        `suggested` answer of the model that did not see it, and the `doubt`, from 0 to 1.
    """
    given = {"backbone": backbone, "image_size": image_size, "device": device, "seed": seed}
    asked = TrainOptions.from_keywords({**given, **options}, "audit")
    if foreign := [name for name in options if not hasattr(asked.data, name)]:
        raise TorchcapsError(f"audit trains no network, so it has no {option(foreign[0])}.")
    dataset = read_dataset(data, asked.data)
    if dataset.masks is not None:
        raise TorchcapsError(f"audit checks labels and numbers, but {dataset.source} has masks.")
    found, names = out_of_fold(dataset, asked), _names(dataset)
    _say_how_good(found, dataset, asked)
    return [
        {
            "name": names[index],
            "index": index,
            "label": found.labels[index],
            "suggested": found.suggested[index],
            "doubt": float(found.doubts[index]),
        }
        for index in found.ranking()
    ]


def out_of_fold(dataset: Dataset, options: TrainOptions) -> Doubts:
    """Answer each example by a quick model that was fitted to the other folds."""
    task = task_of(dataset)
    task.check_trainable(dataset, np.arange(len(dataset)))
    task = task.restored(task.settings(dataset.targets))
    folds = _folds(dataset, task, options)
    scores = _scores(_matrix(dataset, options), task.direct_targets(dataset.targets), folds)
    figure = task.summarise(scores, dataset.targets)[task.criterion()]
    return Doubts(*_judged(task, scores, dataset.targets), task.criterion(), figure)


def _folds(dataset: Dataset, task: Task, options: TrainOptions) -> np.ndarray:
    """Each example's fold. Copies and groups share one, or a wrong label would vouch for itself."""
    classes, groups = task.strata(dataset.targets), group_numbers(dataset, options.data)
    units = inseparable(copy_groups(dataset), groups, classes, np.arange(len(dataset)))
    _, firsts, unit = np.unique(units, return_index=True, return_inverse=True)
    if len(dataset) < _FEWEST or len(firsts) < 2:
        raise TorchcapsError(
            f"audit needs at least {_FEWEST} examples, in two groups or more. {dataset.source} has "
            f"{len(dataset):,} in {len(firsts):,}."
        )
    order = np.lexsort((np.random.default_rng(options.seed).random(len(firsts)), classes[firsts]))
    return (order.argsort() % FOLDS)[unit]


def _matrix(dataset: Dataset, options: TrainOptions) -> Any:
    """A row for each example, on which a linear model does well. It owes nothing to the labels."""
    from sklearn.kernel_approximation import Nystroem

    kind = kind_named(dataset.kind, pretrained=options.backbone is not None)
    kind.check(dataset, kind.default_model, model_class(kind.default_model), options)
    if kind.rival == "tfidf":
        return tfidf(dataset).fit_transform(dataset.inputs) * _TFIDF_SCALE
    options = with_backbone_chosen(options, kind, dataset)
    model = ModelSpec.resolve(kind.default_model, {"num_classes": 2})
    fitted = kind.fit(dataset, np.arange(len(dataset)), model, options)
    store = kind.training_store(fitted, choose_device(options.device))
    if isinstance(store, FeatureStore):
        values = np.hstack([one / max(one.std(0).mean(), 1e-6) for one in store.pooled().values()])
    else:
        values = flat_inputs(store)
    values -= values.mean(0)
    values /= max(values.std() * values.shape[1] ** 0.5, 1e-12)
    count = min(_LANDMARKS, len(values), _MOST_VALUES // len(values))
    return Nystroem(gamma=1, n_components=count, random_state=0).fit_transform(values)


def _scores(matrix: Any, present: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Out of fold, and from 0 to 1 as a model's are."""
    from scipy import sparse, special
    from sklearn.linear_model import Ridge

    margins, are_classes = np.zeros(present.shape), present.dtype == bool
    for held in (folds == fold for fold in np.unique(folds)):
        if are_classes and sparse.issparse(matrix):
            margins[held] = _machine_margins(matrix[~held], present[~held], matrix[held])
        else:
            ridge = Ridge(_RIDGE_PENALTY, random_state=0).fit(matrix[~held], 2 * present[~held] - 1)
            margins[held] = ridge.predict(matrix[held]).reshape(held.sum(), -1)
    scores = special.expit(2 * margins) if are_classes else (1 + margins.clip(-1, 1)) / 2
    return scores.astype(np.float32)


def _machine_margins(matrix: Any, present: np.ndarray, asked: Any) -> np.ndarray:
    """Those of a support vector machine for each class."""
    from sklearn.svm import LinearSVC

    classes = np.flatnonzero(present.any(0))
    if len(classes) < 3 or (present.sum(1) != 1).any():
        found = solve_margins(matrix, present, None, ngrams=0)
        return asked @ found[:, :-1].T + found[:, -1]
    # One call for all classes, as each call copies the matrix.
    machine = LinearSVC(dual=True, tol=0.1, random_state=0).fit(matrix, present.argmax(1))
    margins = np.full((asked.shape[0], present.shape[1]), -1.0)
    margins[:, classes] = machine.decision_function(asked)
    return margins


def _judged(task: Task, scores: np.ndarray, targets: np.ndarray) -> tuple[list, list, np.ndarray]:
    """The given answers, the suggested ones, and the doubts."""
    if not isinstance(task, Classification):
        errors = np.abs(task.direct_targets(targets) - scores)[:, 1]
        doubts = errors / (errors + _USUAL_ERRORS * np.median(errors) + 1e-12)
        return targets.tolist(), task.decide(scores).tolist(), doubts
    present, held_out = task.direct_targets(targets), torch.from_numpy(scores)
    fitted = calibration.fit(None, held_out, targets)
    probabilities = calibration.restore(fitted, None, len(task.labels), task.independent)(held_out)
    doubts = task.doubts(probabilities.numpy(), present)
    return task.answers(present.astype(float)), task.answers(probabilities.numpy()), doubts


def _say_how_good(doubts: Doubts, dataset: Dataset, options: TrainOptions) -> None:
    found = f"Out of fold, the quick model's {METRICS[doubts.criterion]} is {doubts.figure:.1%}."
    if doubts.figure >= WEAK:
        logger.info(found)
        return
    could = options.backbone is None and kind_named(dataset.kind).suggested_backbone(dataset)
    fix = f" {option('backbone', 'auto')} may do better." if could else ""
    warn(f"{found} So most of its doubts will be its own mistakes.{fix}")


def _names(dataset: Dataset) -> Any:
    """`Dataset.name` of them all, which takes too long for each of many that have only a place."""
    if dataset.names is not None:
        return dataset.names
    places = ((split, enumerate(rows.tolist())) for split, rows in dataset.splits.items())
    return {row: f"{split}[{place}]" for split, rows in places for place, row in rows}
