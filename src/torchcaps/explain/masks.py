"""The page of a segmentation: true and predicted masks over pictures, or over slices."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchcaps.data import Item
from torchcaps.inference.scoring import apply_model
from torchcaps.inference.segmenter import Segmenter
from torchcaps.inference.selection import Selection
from torchcaps.kinds.scan.patches import Scan, at_size
from torchcaps.report import pictures

_TYPICAL, _WORST = 6, 8
_SIDE = 256
_TINT = 0.45


def sections(
    segmenter: Segmenter,
    items: Sequence[Item],
    scans: Sequence[Scan],
    selection: Selection | None,
) -> dict[str, Any]:
    """Without `items`, examples from all over the range of Dice are shown."""
    colours = _colours(len(segmenter.labels))
    legend = [f"#{bytes(colour).hex()}" for colour in colours]
    found: dict[str, Any] = {"figures": None, "legend": legend, "galleries": {}}
    if items:
        pairs = zip(items, scans, strict=True)
        found["galleries"]["given"] = [_card(segmenter, x.place(), scan) for x, scan in pairs]
    if selection is None:
        return found
    (dataset, _, indices), task = selection, segmenter.run.task
    store = segmenter.preprocessing.encode_dataset(dataset)
    scores, targets = apply_model(segmenter.model, store, indices).numpy(), dataset.targets[indices]
    found["figures"] = task.report(scores, targets, segmenter.calibration)
    dice = [task.summarise(scores[[row]], targets[[row]])["dice"] for row in range(len(indices))]
    order = np.argsort(dice, kind="stable")
    typical = order[np.unique(np.linspace(len(order) // 8, len(order) - 1, _TYPICAL, dtype=int))]
    for name, rows in (("typical", [] if items else typical[::-1]), ("worst", order[:_WORST])):
        for row in rows:
            index = indices[row]
            scan = segmenter.preprocessing.converted(dataset.inputs[index])
            card = _card(segmenter, dataset.name(index), scan, dataset.masks[index])
            found["galleries"].setdefault(name, []).append(card | {"dice": dice[row]})
    return found


def _colours(classes: int) -> np.ndarray:
    """Hues a golden angle apart, from orange on. The first, the background's, is never drawn."""
    hues = (0.07 + 0.5 * (n == 2) + 0.382 * (n - 1) * (n != 2) for n in range(classes))
    return (255 * np.array([colorsys.hsv_to_rgb(hue % 1, 0.9, 0.95) for hue in hues])).astype("u1")


def _card(
    segmenter: Segmenter, name: str, scan: Scan, true: np.ndarray | None = None
) -> dict[str, Any]:
    """A row of pictures for each view. A volume is cut along each axis where it has most."""
    masks = {"true": true, "predicted": segmenter.classes(scan)}
    drawn = {
        key: at_size(one, scan.values.shape[1:]) for key, one in masks.items() if one is not None
    }
    views: list[tuple[Any, ...]] = [()]
    if scan.values.ndim == 4:
        views = pictures.fullest_slices(next(iter(drawn.values())) > 0)
    colours, rows = _colours(len(segmenter.labels)), []
    for view in views:
        pixels = pictures.displayable(scan.values[:, *view].astype(np.float32))
        grey = np.atleast_3d(pixels).mean(2, keepdims=True)
        row = {"input": pixels}
        for key, mask in drawn.items():
            tinted = (1 - _TINT) * grey + _TINT * colours[mask[view]]
            row[key] = np.where(mask[view][..., None] > 0, tinted, grey).astype(np.uint8)
        rows.append(
            {key: pictures.picture_uri(pictures.shrink(x, _SIDE)) for key, x in row.items()}
        )
    return {"name": name, "views": rows}
