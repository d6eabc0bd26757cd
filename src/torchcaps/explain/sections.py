"""The figures in the form that the page's template takes: names, numbers and pictures."""

from itertools import chain
from typing import Any

import numpy as np

from torchcaps.explain import cards, curves, images, performance, texts
from torchcaps.explain.headline import headline
from torchcaps.explain.routing import CONTROLS, evenness, routing_name
from torchcaps.explain.scored import Examples
from torchcaps.report import pictures, plots
from torchcaps.report.canvas import canvas, figure_uri
from torchcaps.tasks.one_label import wilson_interval

Section = dict[str, Any]

_MOST_CLASSES = 10  # beside one example
_MOST_TABULATED, _MOST_NARROW = 24, 10  # classes in a confusion matrix, and in one on a phone
_MOST_PAIRS = 200
_TILE_SIDE = 64
_SWEEP_BYTES = 2_000_000
_OPEN_DIMENSIONS = 16
_DRAWN_MISTAKES, _ROUGH_SWEEPS = 6, 3
_FAITHFUL_FROM = 0.5  # the share of the images' variation that the decoder's drawings keep
_PHRASE_TEXTS, _SHADED_TEXTS = 500, 6
# A word is darkest no sooner than this far from an even share, so that noise stays pale.
_LEAST_EXCESS = 0.02


def training(history: performance.History) -> Section:
    epochs, panels = history.columns["epoch"], {}
    for title, lines in history.panels().items():
        with canvas(4.3, 2.7) as figure:
            plots.curves(epochs, {title: lines}, history.kept_epoch, figure.subplots())
        panels[title] = figure_uri(figure)
    return {"epochs": len(epochs), "panels": panels, "history": history}


def results(measured: Examples) -> Section:
    figures, targets = performance.per_class(measured).values, measured.known_targets()
    wrong, coverage = len(performance.mistake_rows(measured)), None
    if "coverage" in figures and wrong:
        coverage = _chart(performance.Coverage(figures["coverage"]), 2.9)
    exact = {"exact_match_interval": wilson_interval(1 - wrong / len(measured), len(measured))}
    task, ranked = measured.classifier.task(), curves.have_curves(measured).sum()
    kinds = {"ROC curves": curves.roc, "Precision-recall curves": curves.precision_recall}
    return {
        "headline": headline(task, figures | exact, targets, measured.available),
        "figures": figures,
        "wrong": wrong,
        "coverage": coverage,
        "curves": {title: _chart(one(measured), 4) for title, one in kinds.items() if ranked},
        "more_curves": ranked > curves.MOST_CURVES,
    } | _confusion(performance.confusion(measured), targets.sum(0))


def _chart(data: Any, height: float) -> str:
    with canvas(4.3, height) as figure:
        data.plot(ax=figure.subplots())
    return figure_uri(figure)


def _confusion(confusion: performance.Confusion, sizes: np.ndarray) -> Section:
    """Of many labels, the matrix holds the most confused, with each beside its partner."""
    counts, pairs = confusion.counts, confusion.pairs()
    errors = counts - np.diag(counts.diagonal())
    # Errors have a scale of their own: beside the diagonal, a good model's would all be white.
    shades = np.sqrt(errors / max(errors.max(), 1))
    shades -= np.diag(counts.diagonal() / np.maximum(sizes, 1))
    ranked = list(dict.fromkeys([*chain(*pairs), *range(len(counts))]))
    shown = ranked[:_MOST_TABULATED] if len(counts) > _MOST_TABULATED else sorted(ranked)
    return {
        "counts": counts,
        "shades": shades,
        "tabulated": shown,
        "narrow": ranked[:_MOST_NARROW],
        "pairs": pairs[:_MOST_PAIRS],
        "confused": len(pairs),
    }


def drawings(shown: Examples, measured: Examples | None) -> Section | None:
    """Inputs beside the decoder's drawings, and how much of the inputs those keep."""
    if not shown.classifier.model.can_decode():
        return None
    groups = [images.reconstructions(shown)]
    if measured and len(worst := performance.mistakes(measured, _DRAWN_MISTAKES)):
        groups.append(images.reconstructions(worst))
    inputs = groups[0].images
    drawn = np.stack([next(iter(one.values())) for one in groups[0].drawings])
    # Against each image's own mean colour, for which a blur would otherwise get credit.
    kept = 1 - np.square(drawn - inputs).mean() / max(inputs.var((2, 3)).mean(), 1e-12)
    return {
        "kept": max(float(kept), 0),
        "faithful": kept >= _FAITHFUL_FROM,
        "strips": [
            (cards.image_uri(image), {k: cards.image_uri(v) for k, v in by_label.items()})
            for group in groups
            for image, by_label in zip(group.images, group.drawings, strict=True)
        ],
        "sweeps": _sweeps(shown if kept >= _FAITHFUL_FROM else shown[:_ROUGH_SWEEPS]),
    }


def _sweeps(examples: Examples) -> list[Section]:
    """As many of the examples as the page's size allows, and always one."""
    found: list[Section] = []
    used = 0
    for row in range(len(examples)):
        sweep = images.dimension_sweep(examples[row])
        sheet = pictures.picture_uri(pictures.sheet(sweep.images, _TILE_SIDE))
        used += len(sheet)
        if found and used > _SWEEP_BYTES:
            break
        order = sweep.strongest(len(sweep.images))
        found.append(
            {
                "label": sweep.label,
                "dimensions": len(order),
                "first": sorted(order[:_OPEN_DIMENSIONS]),
                "others": sorted(order[_OPEN_DIMENSIONS:]),
                "offsets": sweep.offsets.tolist(),
                "sheet": sheet,
            }
        )
    return found


def votes(examples: Examples) -> Section | None:
    if routing_name(examples) in CONTROLS:
        return None
    panels, last = [], []
    for row in range(len(examples)):
        layers = list(images.votes(examples[row]).values())
        if not layers:
            return None
        classes = sorted(examples.leading_classes(row, _MOST_CLASSES))
        ink = pictures.shrink(pictures.outline(layers[0].image), _TILE_SIDE)
        panels.append(
            {
                "outline": pictures.picture_uri(ink),
                "classes": [cards.answer(examples[row], label) for label in classes],
                "layers": [_vote_maps(layer, classes) for layer in layers],
            }
        )
        last += [layer.couplings[-1] for layer in layers]
    placed = any(layer.couplings.shape[1:3] != (1, 1) for layer in layers)
    return {"panels": panels, "evenness": evenness(last, layers[-1].listed), "placed": placed}


def branches(examples: Examples) -> list[list[float]] | None:
    found = images.branch_weights(examples)
    return None if found is None else found.weights.tolist()


def phrases(shown: Examples, measured: Examples | None) -> Section | None:
    """How evenly a text model routes and, if it is selective, where to."""
    if routing_name(shown) in CONTROLS or not texts.has_connections(shown):
        return None
    sample = (measured or shown).sample(_PHRASE_TEXTS)
    few, routes = texts.connections(sample.sample(32)), texts.routes(sample[0])
    even = evenness(couplings for one in few for couplings in one.couplings)
    found = {"evenness": even, "sizes": sorted({route.size for route in routes})}
    if even.nearly_uniform:
        return found
    connected = texts.connections(shown[:_SHADED_TEXTS])
    return found | {
        "texts": len(sample),
        "split": sample.split,
        "shaded": [_shaded(one, shown[row]) for row, one in enumerate(connected)],
        "strongest": texts.strongest_phrases(sample),
        "indirect": any(route.conv for route in routes),
        "partial": any((one.strengths.sum(1) < 0.99).any() for one in few),
    }


def _vote_maps(layer: images.Votes, classes: list[int]) -> Section:
    shown = images.as_drawn(layer)
    even, spread = shown.even, shown.spread
    colours = pictures.heat((shown.maps[:, classes] - even) / spread)
    return {
        "grid": layer.couplings.shape[1:4],
        "negative": bool((shown.maps < -1e-6).any()),
        "maps": [[pictures.picture_uri(one) for one in iteration] for iteration in colours],
        "even": even,
        "spread": spread,
    }


def _shaded(found: texts.Connections, example: Examples) -> Section:
    """The text in pieces, and for each label on offer the shade and the strength of each."""
    card, tokens = cards.words_of(found.text, found.tokens)
    strengths = found.token_strengths[tokens]
    gains = texts.excess(strengths)
    shades = gains / np.abs(gains).max(0, initial=_LEAST_EXCESS)
    answers = {c: cards.answer(example, c) for c in example.leading_classes(0, _MOST_CLASSES)}
    if found.has_orphan:
        answers[-1] = {"label": None}
    choices = [
        answer
        | {
            "shades": [f"{shade:z.2f}" for shade in shades[:, parent]],
            "figures": [f"{strength:.1%}" for strength in strengths[:, parent]],
        }
        for parent, answer in answers.items()
    ]
    return card | {"choices": choices}
