"""Linear models that are solved for and not trained, and how much each view of the data counts."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

# On held-out training rows, a share of a third gained half a point with 2 to 8 classes. With 77 it
# lost as much, and doubled the time.
_BAYES_SHARE = 1 / 3
_BAYES_CLASSES = 20
_NUMBER_SHARE = 0.8  # The routed votes bring the rest of a predicted number.
_WEIGHED_EXAMPLES = 1200
_STEP, _POWERS = 4.0, range(-3, 3)  # A view's squared factor is one of these powers.


def solve_margins(
    matrix: Any, present: np.ndarray, earlier: np.ndarray | None, ngrams: int
) -> np.ndarray:
    """A support vector machine for each class, or ridge regression for a number.

    Args:
        matrix: Sparse, of shape (examples, columns).
        present: As for `Model.fit_directly`.
        earlier: A solution from other data, to build on.
        ngrams: How many columns, from the first, are n-grams.

    Returns:
        Each class's weights and then its bias. Shape (classes, columns + 1).
    """
    if present.dtype != bool:
        return np.outer((-1, 1), _solve_numbers(matrix, present[:, 1]))
    size = matrix.shape[1]
    solutions = np.zeros((present.shape[1], size + 1), np.float32)
    counted = matrix[:, :ngrams] if ngrams and len(solutions) <= _BAYES_CLASSES else None
    for label, (solution, wanted) in enumerate(zip(solutions, present.T, strict=True)):
        known = None if earlier is None else earlier[label]
        if wanted.all() or not wanted.any():
            solution[-1] = 1 if wanted.any() else -1
            solution[:] = known if known is not None and known.any() else solution
            continue
        scales = np.ones(size)
        found = _solve(matrix, wanted, scales, known)
        if counted is not None:
            scales[:ngrams] = _bayes_scales(counted, wanted)
            found += _BAYES_SHARE * (_solve(matrix, wanted, scales, known) - found)
        solution[:] = found
    return solutions


def view_scales(views: Sequence[Any], present: np.ndarray) -> np.ndarray:
    """A factor for each matrix (examples, columns), by which a linear model on them all does best.

    It is judged by the leave-one-out error of ridge regression, which has a closed form. So all
    training examples have a say, where a validation split may hold one of each class.
    """
    rows = np.random.default_rng(0).permutation(len(present))[:_WEIGHED_EXAMPLES]
    products = (view[rows] @ view[rows].T for view in views)
    arrays = [one if isinstance(one, np.ndarray) else one.toarray() for one in products]
    kernels = torch.from_numpy(np.array(arrays, np.float32))
    targets = torch.from_numpy(present[rows])

    @functools.cache
    def error(powers: tuple[int, ...]) -> float:
        weights = _STEP ** torch.tensor(powers).float()
        return _left_out_error(torch.tensordot(weights, kernels, 1), targets)

    best = (0,) * len(views)
    for view in [*range(len(views))] * 2:
        for move in (-1, 1):
            while (power := best[view] + move) in _POWERS:
                tried = (*best[:view], power, *best[view + 1 :])
                if not error(tried) < error(best):
                    break
                best = tried
    # On held-out training rows, the machines did better with a stronger penalty for two classes.
    return np.sqrt(_STEP ** np.array(best) * (1 - 1 / max(present.shape[1], 2)))


def _left_out_error(kernel: Tensor, present: Tensor) -> float:
    """Cross-entropy at the best of some temperatures; without rival classes, squared error."""
    targets = present.float()
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel + torch.eye(len(kernel))))
    errors = inverse @ (targets - targets.mean(0)) / inverse.diagonal()[:, None]
    if present.is_floating_point() or (present.sum(1) != 1).any():
        return float(errors.square().sum())
    gains = 2 ** torch.arange(0, 6, 0.2)
    return min(-float((gain * (targets - errors)).log_softmax(1)[present].sum()) for gain in gains)


def _solve_numbers(matrix: Any, higher: np.ndarray) -> np.ndarray:
    """To margins at which the second of two scores is `higher`."""
    from sklearn.linear_model import Ridge

    ridge = Ridge(random_state=0).fit(matrix, _NUMBER_SHARE * np.arctanh(2 * higher - 1))
    return np.append(ridge.coef_, ridge.intercept_)


def _solve(
    matrix: Any, wanted: np.ndarray, scales: np.ndarray, earlier: np.ndarray | None
) -> np.ndarray:
    """One class's weights and then its bias, found with the matrix's columns scaled.

    The margins of an `earlier` solution are one more column, so it counts as far as it still holds.
    """
    from scipy import sparse
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    columns = matrix if (scales == 1).all() else matrix @ sparse.diags(scales)
    if earlier is not None:
        margins = matrix @ earlier[:-1] + earlier[-1]
        columns = sparse.hstack([columns, sparse.csr_matrix(margins[:, None])], format="csr")
    machine = LinearSVC(class_weight="balanced", dual=True, tol=0.03, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        weights = machine.fit(columns, wanted).coef_[0]
    found = np.append(weights[: len(scales)] * scales, machine.intercept_)
    return found if earlier is None else found + weights[-1] * earlier


def _bayes_scales(matrix: Any, wanted: np.ndarray) -> np.ndarray:
    """How far each n-gram's log-odds lie from even, after Wang and Manning (2012).

    The counts are smoothed in proportion to the class's share, and the matrix keeps its norm.
    """
    size = matrix.shape[1]
    inside, outside = (np.bincount(matrix[m].indices, minlength=size) for m in (wanted, ~wanted))
    share = (inside.sum() + 1) / (matrix.nnz + 2)
    scales = np.abs(np.log((inside / share + 2) / (outside / (1 - share) + 2)))
    squares = np.bincount(matrix.indices, matrix.data**2, size)
    return scales * np.sqrt(squares.sum() / max(squares @ scales**2, 1e-12))
