"""The page of a segmentation: the spread over cases, and where their masks go wrong."""

import colorsys
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image

from torchcaps.data import Item
from torchcaps.data.formats.grids import reoriented
from torchcaps.explain.headline import headline
from torchcaps.explain.scored import sampled
from torchcaps.inference.segmenter import Segmenter
from torchcaps.inference.selection import Selection, groups_of
from torchcaps.kinds.scan.resampling import at_size
from torchcaps.kinds.scan.windows import Scan
from torchcaps.report import pictures
from torchcaps.report.canvas import ACCENT, canvas, figure_uri
from torchcaps.tasks.intervals import intervals

_TYPICAL, _WORST, _LISTED = 6, 8, 500
_SIDES = (512, 384, 256, 192, 128)  # The largest with which all of a case's slices fit is taken.
_BYTES = 6_500_000
# RGBA of a pixel that is rightly background, rightly a class, missed, extra, or of a wrong class.
_OUTCOMES = np.array(
    [
        (0, 0, 0, 0),
        (255, 255, 255, 70),
        (30, 130, 255, 205),
        (255, 120, 0, 205),
        (225, 0, 190, 205),
    ],
    np.uint8,
)


def sections(
    segmenter: Segmenter,
    items: Sequence[Item],
    scans: Sequence[Scan],
    selection: Selection | None,
    max_examples: int,
) -> dict[str, Any]:
    """Without `items`, examples from all over the range of Dice are shown."""
    galleries: dict[str, list[dict[str, Any]]] = {}
    found = {
        "headline": None,
        "galleries": galleries,
        "legend": [f"#{bytes(colour[:3]).hex()}" for colour in _colours(len(segmenter.labels))],
        "outcomes": [f"#{bytes(colour).hex()}" for colour in _OUTCOMES],
    }
    room = _BYTES // ((len(items) or _TYPICAL) + _WORST)
    for item, scan in zip(items, scans, strict=True):
        galleries.setdefault("given", []).append(_card(segmenter, item.place(), scan, None, room))
    if selection is None:
        return found
    (dataset, _, indices), task = sampled(selection, max_examples), segmenter.task()
    targets = task.targets_of(dataset, indices)
    scores, figures, columns = segmenter._measure(task, dataset, indices, targets)
    figures |= intervals(task, scores, targets, groups_of(segmenter.run, dataset, {})[indices])
    dice = np.array(columns["dice"])  # NaN where a case neither has a class nor is given one.
    order = np.argsort(dice, kind="stable")[: np.isfinite(dice).sum()]
    cases = [
        {"name": dataset.name(indices[row]), "dice": dice[row], "hd95": columns["hd95"][row]}
        for row in order
    ]
    worst, rest = range(len(order))[:_WORST], range(len(order))[: _WORST - 1 : -1]
    typical = np.unique(np.linspace(0, len(rest) - 1, min(_TYPICAL, len(rest)), dtype=int))
    for name, ranks in (("worst", worst), ("typical", [] if items else [rest[n] for n in typical])):
        for rank in ranks:
            index = indices[order[rank]]
            scan = segmenter.preprocessing.converted(dataset.inputs[index])
            card = _card(segmenter, cases[rank]["name"], scan, dataset.masks[index], room)
            galleries.setdefault(name, []).append(card | cases[rank])
    return found | {
        "headline": headline(task, figures, targets, len(selection.indices)),
        "cases": cases[:_LISTED],
        "spread": _spread(dice[order]) if cases else None,
    }


def _spread(dice: np.ndarray) -> dict[str, Any]:
    with canvas(4.3, 2.9) as figure:
        axes = figure.subplots()
        least = math.floor(10 * min(dice.min(), 0.9)) / 10
        axes.hist(dice, 25, range=(least, 1), color=ACCENT, rwidth=0.9)
        axes.set(xlabel="Dice of a case", ylabel="cases")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    quartiles = np.quantile(dice, [0.25, 0.5, 0.75]).tolist()
    return {"count": len(dice), "quartiles": quartiles, "picture": figure_uri(figure)}


def _colours(classes: int) -> np.ndarray:
    """RGBA of hues a golden angle apart, from green on. The background is clear."""
    hues = (0.38 + 0.382 * (n - 1) * 2 for n in range(classes))
    colours = [(*colorsys.hsv_to_rgb(hue % 1, 0.9, 0.95), 0.5) for hue in hues]
    return (255 * np.array([(0, 0, 0, 0), *colours[1:]])).astype(np.uint8)


def _card(
    segmenter: Segmenter, name: str, scan: Scan, true: np.ndarray | None, room: int
) -> dict[str, Any]:
    """The layers of each slice, on the input's own grid and in about `room` bytes."""
    predicted, colours = segmenter.classes(scan), _colours(len(segmenter.labels))
    layers, counts, telling = {"predicted": (predicted, colours)}, None, predicted > 0
    if true is not None:  # Where it is negative, it is unknown.
        tests = [true < 0, true == predicted, predicted == 0, true == 0]
        outcomes = np.select(tests, [np.uint8(0), true > 0, np.uint8(2), np.uint8(3)], np.uint8(4))
        layers |= {"true": (true.clip(0), colours), "errors": (outcomes, _OUTCOMES)}
        counts = [np.count_nonzero(outcomes == one) for one in range(2, len(_OUTCOMES))]
        telling = outcomes > 1 if any(counts) else telling
    values, spacing = scan.values, scan.grid.spacing or (1, 1, 1)
    axis = None
    # Through the thickest slices; else along a file's last axis, or an array's first.
    if predicted.ndim == 3:
        values = reoriented(values, scan.orientation, scan.grid.orientation)
        axis = min(range(3), key=lambda n: (-round(spacing[n], 1), -n if scan.grid.spacing else n))

    def stack(array: np.ndarray) -> np.ndarray:
        return array[None] if axis is None else np.moveaxis(array, axis, 0)

    planes, weights = np.stack([*map(stack, values)], 1), stack(telling).sum((1, 2))
    count, size = len(weights), np.array(stack(predicted).shape[1:])

    def drawn(number: int, side: int) -> dict[str, str]:
        height, width = (size * min(1, side / size.max())).round().clip(1).astype(int).tolist()
        plane = planes[(2 * number + 1) * len(planes) // (2 * count)].astype(np.float32)
        pixels = Image.fromarray(pictures.displayable(plane)).resize((width, height))
        return {"image": pictures.picture_uri(np.asarray(pixels), small=True)} | {
            key: pictures.classes_uri(at_size(stack(mask)[number], (height, width)), palette)
            for key, (mask, palette) in layers.items()
        }

    first = int(weights.argmax()) if weights.any() else count // 2
    for side in _SIDES:
        cost = max(len(repr(drawn(one, side))) for one in {first, count // 2})
        if (step := math.ceil(cost * count / room)) == 1:
            break
    numbers = range(first % step, count, step)
    height, width = size * (1 if axis is None else np.delete(spacing, axis))
    return {
        "name": name,
        "slices": {number: drawn(number, side) for number in numbers},
        "first": first,
        "step": step,
        "axis": axis,
        "aspect": width / height,
        "counts": counts,
    }
