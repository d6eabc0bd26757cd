"""Classes whose names were not typed once per example: those of folders and arrays."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from torchcaps.data.tables.cells import label_key, tidy_label
from torchcaps.data.tables.labels import encode_labels
from torchcaps.data.tables.messages import quoted, some, warn


def encode_names(
    examples: Sequence[Sequence[str]],
    side_by_side: Iterable[Iterable[str]],
    *,
    several: bool,
    source: str,
) -> tuple[tuple[str, ...], np.ndarray]:
    """`encode_labels`, but A and a are two classes if they stand in one group of `side_by_side`.

    Folders train/Cat and test/cat are one class. Folders A and a, as of letters, are meant as two.
    """
    spellings = defaultdict(set)
    for group, names in enumerate(side_by_side):
        for name in names:
            spellings[group, label_key(name)].add(tidy_label(name))
    twins = {" and ".join(map(quoted, sorted(one))) for one in spellings.values() if len(one) > 1}
    if not twins:
        return encode_labels(examples, several=several, source=source)
    warn(
        f"Keeping {some(sorted(twins), 3)} as different classes of {source}. "
        "If they are the same, spell them alike."
    )
    tidy = {name: tidy_label(name) for name in {name for example in examples for name in example}}
    labels = tuple(sorted(set(tidy.values())))
    index = {label: number for number, label in enumerate(labels)}
    if not several:
        return labels, np.array([index[tidy[name]] for name, *_ in examples], dtype=np.int64)
    targets = np.zeros((len(examples), len(labels)), dtype=bool)
    for row, example in zip(targets, examples, strict=True):
        row[[index[tidy[name]] for name in example]] = True
    return labels, targets
