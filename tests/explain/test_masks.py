from types import SimpleNamespace

import numpy as np

from torchcaps.data.formats.grids import Grid
from torchcaps.explain import masks
from torchcaps.kinds.scan.windows import Scan


def test_a_large_volume_fits_its_room_and_opens_at_its_worst_slice():
    """The model sees it smaller and turned, and its thick slices lie along the second axis."""
    true = np.zeros((200, 150, 300), np.int8)
    true[50:90, 101, 40:60] = 1
    values = np.random.default_rng(0).random((1, 100, 100, 75)).astype(np.float16)
    affine = np.array([[1, 0, 0, 0], [0, 0, 0.5, 0], [0, 3, 0, 0], [0, 0, 0, 1]])
    scan = Scan(values, true.shape, Grid.of(affine), "RAS")
    segmenter = SimpleNamespace(classes=lambda scan: 0 * true, labels=["0", "1"])
    card = masks._card(segmenter, "case", scan, true, 200_000)
    assert 100_000 < len(repr(card)) < 220_000
    assert (card["axis"], card["first"], card["counts"]) == (1, 101, [800, 0, 0])
    assert 101 in card["slices"] and card["aspect"] == 0.75
