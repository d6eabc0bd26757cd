"""Which examples each step of an epoch sees. The seed and the epoch's number decide."""

import numpy as np

from torchcaps.data import Store


def epoch_batches(
    store: Store,
    train: np.ndarray,
    targets: np.ndarray,
    *,
    batch_size: int,
    balance: bool,
    seed: int,
    epoch: int,
) -> list[np.ndarray]:
    """The example indices of every step. Every epoch has the same number of steps.

    With `balance`, all classes are drawn equally often. Weighting the loss instead would leave
    most batches without the small class, and Adam would damp the rare large gradient.
    """
    rng = np.random.default_rng([seed, 1, epoch])
    order = rng.permutation(_balanced(train, targets[train], rng) if balance else train)
    batches = [order[positions] for positions in store.arrange(order, batch_size, rng)]
    # One example alone gives a wild gradient, and batch normalisation cannot train on it.
    if batch_size > 1 and len(batches) > 1 and len(batches[-1]) == 1:
        batches[-2:] = [np.concatenate(batches[-2:])]
    return batches


def _balanced(train: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    classes = rng.permutation(np.unique(targets))
    share, extra = divmod(len(train), len(classes))
    return np.concatenate(
        [
            np.resize(rng.permutation(train[targets == label]), share + (rank < extra))
            for rank, label in enumerate(classes)
        ]
    )
