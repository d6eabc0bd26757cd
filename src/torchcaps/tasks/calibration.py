"""From scores to probabilities that hold true: of answers given at 0.8, about 80 % are right.

The map is beta calibration (Kull, Silva Filho and Flach, 2017) with a linear term, because some
capsules are longer than 1. It holds temperature scaling of a softmax, and Platt scaling of a
sigmoid or of a length, as special cases, so one family serves every model.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchcaps.data.targets import multi_hot
from torchcaps.models import Model
from torchcaps.models.baseline import ProbabilityModel

# A linear weight above zero keeps different scores apart, whatever the other two weights are.
_LEAST_WEIGHTS = (0.05, 0.0, 0.0)
_UNFITTED_DOUBT = 1e-3
# Far beyond any fit, and small enough that no logit overflows float32.
_LARGEST_WEIGHT = 1e12
_BINS = 15


class Calibration(nn.Module):
    """Maps scores (batch, classes) to probabilities of the same shape.

    A score s has the logit `weights · (s, log s, -log(1 - s))`. With one label per example a
    softmax follows. All classes share the weights and none is negative, so the classes keep their
    order. With several labels, each adds a bias of its own and takes a sigmoid.

    Args:
        weights: The three weights.
        biases: One per label if an example may have several, otherwise None.
        doubt: The share that is given to a blind guess, so that nothing is ever certain.
        examples: How many validation examples it was fitted on. 0 if it is a default.
    """

    output = "probabilities"
    weights: Tensor
    biases: Tensor | None

    def __init__(
        self,
        weights: Sequence[float],
        biases: Sequence[float] | None = None,
        doubt: float = _UNFITTED_DOUBT,
        examples: int = 0,
    ) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))
        self.register_buffer(
            "biases", None if biases is None else torch.tensor(biases, dtype=torch.float32)
        )
        self.doubt, self.examples = doubt, examples

    def forward(self, scores: Tensor) -> Tensor:
        # Term by term, as a matrix product need not round all classes alike.
        linear, low, high = _features(scores)
        logits = self.weights[0] * linear + self.weights[1] * low + self.weights[2] * high
        sure = logits.softmax(-1) if self.biases is None else (logits + self.biases).sigmoid()
        outcomes = scores.shape[-1] if self.biases is None else max(len(self.biases), 2)
        return sure * (1 - self.doubt) + self.doubt / outcomes

    def evidence(self, scores: Tensor) -> Tensor:
        """Log-odds. Near 0 and 1 a probability hardly moves, where these still do."""
        certain = copy.copy(self)
        certain.doubt = 0
        return certain(scores.double()).logit(1e-14)

    def error(self, scores: np.ndarray, targets: np.ndarray) -> float:
        """The `calibration_error` of the probabilities that it gives these scores."""
        probabilities = self(torch.from_numpy(scores)).numpy()
        return calibration_error(probabilities, targets, independent=self.biases is not None)

    def extra_repr(self) -> str:
        return f"fitted on {self.examples} examples"

    def stored(self) -> dict[str, Any]:
        """As a run keeps it."""
        return {
            "weights": self.weights.tolist(),
            "biases": None if self.biases is None else self.biases.tolist(),
            "doubt": self.doubt,
            "examples": self.examples,
        }


def restore(
    notes: Mapping[str, Any] | None, model: Model | None, classes: int, multi_label: bool
) -> Calibration:
    """What `fit` gave; or the model's default, for a run that has no calibration.

    By default a baseline's probabilities stay, and a capsule model's odds are squared. Fitted on
    Fashion-MNIST and on TREC, the power of a capsule's length is 2 to 2.5.
    """
    if notes is not None:
        weights, biases = notes["weights"], notes["biases"]
        return Calibration(weights, biases, notes["doubt"], notes["examples"]).eval()
    linear, power = _LEAST_WEIGHTS[0], 1.0 if isinstance(model, ProbabilityModel) else 2.0
    if multi_label:
        return Calibration((linear, power, power), [-linear / 2] * classes).eval()
    return Calibration((linear, power, 0.0)).eval()


def fit(model: Model | None, scores: Tensor, targets: np.ndarray) -> dict[str, Any]:
    """The likeliest calibration for held-out examples, in the form that a run stores.

    A prior around the model's default keeps it finite where all examples are right. The prior's
    tails are heavy, so that enough examples can reach the large weights that close scores need.

    Args:
        scores: Shape (examples, classes).
        targets: Class indices, or boolean in the shape of `scores`.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, log_softmax

    examples, classes = scores.shape
    multi_label = targets.ndim == 2
    features = torch.stack(_features(scores.double())).numpy()  # (3, examples, classes)
    present = multi_hot(targets, classes)
    default = restore(None, model, classes, multi_label).weights.double().numpy()

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = values[:3], values[3:]  # One bias for all labels, then each one's own.
        logits = np.einsum("f,fec->ec", weights, features)
        if multi_label:
            logits += biases[0] + biases[1:]
            misfit, errors = np.logaddexp(0, logits).sum() - logits[present].sum(), expit(logits)
        else:
            logits = log_softmax(logits, axis=1)
            misfit, errors = -logits[present].sum(), np.exp(logits)
        errors -= present
        moved = np.concatenate([weights - default, biases[:1]])
        spread = 1 + moved @ moved
        gradient = np.concatenate([2 * moved / spread, biases[1:]])
        gradient[:3] += np.einsum("ec,fec->f", errors, features)
        if multi_label:
            gradient[3:] += [errors.sum(), *errors.sum(0)]
        return misfit + np.log(spread) + biases[1:] @ biases[1:] / 2, gradient

    free = 1 + classes if multi_label else 0
    bounds = [(least, None) for least in _LEAST_WEIGHTS] + [(None, None)] * free
    start = np.concatenate([default, np.zeros(free)])
    found = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 100}).x
    biases = (found[3] + found[4:]).tolist() if multi_label else None
    # After n answers that were all right, the next is still wrong about once in n.
    return Calibration(found[:3].tolist(), biases, 1 / (examples + 10), examples).stored()


def is_valid(notes: object, classes: int, multi_label: bool) -> bool:
    """Whether stored notes give probabilities in the order of the scores."""

    def are_numbers(values: object, count: int, least: float, most: float) -> bool:
        return (
            isinstance(values, list)
            and len(values) == count
            and all(type(value) is float and least <= value <= most for value in values)
        )

    if not isinstance(notes, dict):
        return False
    biases, most = notes.get("biases", ()), _LARGEST_WEIGHT
    return (
        are_numbers(notes.get("weights"), 3, 0, most)
        and notes["weights"][0] > 1 / most
        and (are_numbers(biases, classes, -most, most) if multi_label else biases is None)
        and are_numbers([notes.get("doubt")], 1, 0, 0.5)
        and type(notes.get("examples")) is int
    )


def calibration_error(
    probabilities: np.ndarray, targets: np.ndarray, *, independent: bool = False
) -> float:
    """The expected calibration error of the likeliest label, as in Guo et al. (2017), Eq. 3.

    Its probabilities fall into 15 bins of equal width. The error is the gap between a bin's mean
    probability and its share of right answers, averaged over the examples.

    Args:
        independent: Judge every label's probability instead, and average over the labels.

    Example:
        >>> calibration_error(np.array([[0.75, 0.25]] * 4), np.array([0, 0, 1, 1]))
        0.25
    """
    present = multi_hot(targets, probabilities.shape[1])
    if not independent:
        top = probabilities.argmax(1)[:, None]
        probabilities, present = (np.take_along_axis(a, top, 1) for a in (probabilities, present))
    bins = np.searchsorted(np.arange(1, _BINS) / _BINS, probabilities)
    bins += _BINS * np.arange(bins.shape[1])
    gaps = np.bincount(bins.ravel(), (probabilities - present).ravel())
    return float(np.abs(gaps).sum() / present.size)


def _features(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # The limits are where float32 stops telling a baseline's probability from 0 or from 1.
    return scores, scores.clamp(min=1e-12).log(), -(1 - scores).clamp(min=1e-6).log()
