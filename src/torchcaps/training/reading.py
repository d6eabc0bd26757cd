"""Each step's inputs, read while the step before it runs."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from torch import Tensor

from torchcaps.kinds import Store

Read = Callable[[], Tensor]


def step_inputs(
    store: Store, batches: Sequence[np.ndarray], *, seed: int, first_step: int
) -> Generator[tuple[np.ndarray, Read], None, None]:
    """Each batch's indices, and a function that gives its inputs. Close it to end its thread.

    What a store draws depends on the step alone, so a resumed run draws the same.
    """

    def read(number: int) -> Tensor:
        rng = np.random.default_rng([seed, 3, first_step + number])
        return store.training_batch(batches[number], rng)

    if not store.reads_ahead:
        yield from ((indices, partial(read, number)) for number, indices in enumerate(batches))
        return
    with ThreadPoolExecutor(1, "torchcaps-reader") as reader:
        begun = (reader.submit(read, number) for number in range(len(batches)))
        following = next(begun, None)
        for indices in batches:
            current, following = following, next(begun, None)
            assert current is not None
            yield indices, current.result
