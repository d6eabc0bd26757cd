"""Which examples each step of an epoch sees. The seed and the epoch's number decide."""

import numpy as np

from torchcaps.kinds import Store

# Texts are sorted by length within pools of this many batches. More would save little padding,
# and would bring the same texts together in every epoch.
POOL_BATCHES = 16


def epoch_batches(
    store: Store,
    train: np.ndarray,
    classes: np.ndarray,
    *,
    batch_size: int,
    balance: bool,
    seed: int,
    epoch: int,
) -> list[np.ndarray]:
    """The example indices of every step. Every epoch has the same number of steps.

    With `balance`, all `classes` are drawn equally often. Weighting the loss instead would leave
    most batches without the small class, and Adam would damp the rare large gradient.
    """
    rng = np.random.default_rng([seed, 1, epoch])
    order = rng.permutation(_balanced(train, classes[train], rng) if balance else train)
    sizes = store.sizes(order)
    if sizes is not None:
        order = order[_grouped(sizes, classes[order], batch_size, rng)]
    batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    # One example alone gives a wild gradient, and batch normalisation cannot train on it.
    if batch_size > 1 and len(batches) > 1 and len(batches[-1]) == 1:
        batches[-2:] = [np.concatenate(batches[-2:])]
    return batches


def _grouped(
    sizes: np.ndarray, classes: np.ndarray, batch_size: int, rng: np.random.Generator
) -> np.ndarray:
    """A new order for shuffled examples, in which each batch holds similar sizes.

    Examples are sorted by their rank in size within their own class. Where size says nothing of
    the class, that is sorting by size. Where it does, batches still mix the classes.
    """
    counts = np.bincount(classes)
    ranks = np.lexsort((sizes, classes)).argsort() - (counts.cumsum() - counts)[classes]
    quantiles = (ranks + rng.random(len(ranks))) / counts[classes]
    full = len(sizes) // batch_size
    pools = np.arange(len(sizes)) // (batch_size * max(1, min(POOL_BATCHES, full // 3)))
    end = full * batch_size  # The short batch stays last, and is a random one.
    batches = np.lexsort((quantiles[:end], pools[:end])).reshape(full, batch_size)
    return np.concatenate([rng.permutation(batches).ravel(), np.arange(end, len(sizes))])


def _balanced(train: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    classes = rng.permutation(np.unique(targets))
    share, extra = divmod(len(train), len(classes))
    return np.concatenate(
        [
            np.resize(rng.permutation(train[targets == label]), share + (rank < extra))
            for rank, label in enumerate(classes)
        ]
    )
