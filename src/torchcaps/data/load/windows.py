"""Long recordings, cut into windows."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from torchcaps.data.dataset import Dataset
from torchcaps.data.messages import counted
from torchcaps.data.stored import StoredArrays
from torchcaps.errors import logger, option

# Without a window, recordings beyond the first length are cut to the second.
_LONG, _WINDOW = 10_000, 2048
_LONG_SECONDS, _WINDOW_SECONDS = 5.5, 2
# Where a class's only recording is cut into stretches for the splits, as shares of its length.
_CUTS = (0.7, 0.85)


def in_windows(dataset: Dataset, window: int) -> Dataset:
    """Each window is an example with its recording's name. A shorter rest is dropped."""
    windows, sources = StoredArrays(), []
    for number, values in enumerate(dataset.inputs):
        for start in range(0, max(values.shape[1] - window, 0) + 1, window):
            windows.append(values[:, start : start + window])
            sources.append(number)
    logger.info(
        f"Cut {counted(len(dataset), 'recording')} into {counted(len(sources), 'window')} of "
        f"{window:,} samples; {option('window')} overrides."
    )
    rows = np.array(sources)
    return replace(
        dataset,
        inputs=windows,
        targets=dataset.targets[rows],
        splits={name: np.flatnonzero(np.isin(rows, one)) for name, one in dataset.splits.items()},
        names=np.array([dataset.name(row) for row in range(len(dataset))], object)[rows].tolist(),
        columns={key: [cells[row] for row in sources] for key, cells in dataset.columns.items()},
        groups=_groups(dataset, rows),
        reading=replace(dataset.reading, window=window),
    )


def default_window(dataset: Dataset) -> int | None:
    if not (form := dataset.reading.recordings):
        return None
    long, window = _LONG, _WINDOW
    if form.audio:
        long, window = (round((form.rate or 0) * one) for one in (_LONG_SECONDS, _WINDOW_SECONDS))
    return window if dataset.inputs.shape[2] > long else None


def _groups(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Each window's recording; or its stretch of time, if its class has no other to train on."""
    by_class = defaultdict(list)
    for row in dataset.splits.get("train", ()):
        by_class[dataset.targets[row].tobytes() if dataset.task == "classify" else ""].append(row)
    groups = rows * (len(_CUTS) + 1)
    for (row,) in (one for one in by_class.values() if len(one) == 1):
        count = int((rows == row).sum())
        groups[rows == row] += np.digitize(np.arange(count) / count, _CUTS)
    return np.unique(groups, return_inverse=True)[1]
