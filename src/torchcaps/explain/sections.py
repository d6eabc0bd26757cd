"""The figures in the form that the page's template takes: names, numbers and pictures."""

from typing import Any

import numpy as np

from torchcaps.explain import images, performance, texts
from torchcaps.explain.routing import CONTROLS, evenness, routing_name
from torchcaps.explain.scored import Examples
from torchcaps.report import pictures, plots
from torchcaps.report.canvas import figure_uri

Section = dict[str, Any]

_MOST_CLASSES = 10  # beside one example
_MOST_TABULATED = 24  # classes in a confusion matrix with numbers
_PICTURE_SIDE, _TILE_SIDE = 160, 64
_SWEEP_BYTES = 2_500_000  # Sweeps are most of a page's size.
_OPEN_DIMENSIONS = 16
_SHOWN_CHARACTERS = 3000
_PHRASE_TEXTS = 500
# A word is darkest no sooner than this far above an even share, so that noise stays pale.
_LEAST_EXCESS = 0.05


def curves(history: performance.History) -> Section:
    epochs = history.columns["epoch"]
    panels = {
        title: figure_uri(plots.curves(epochs, {title: lines}))
        for title, lines in history.panels().items()
    }
    return {"epochs": len(epochs), "panels": panels}


def results(measured: Examples) -> Section:
    confusion = performance.confusion(measured)
    counts = confusion.counts
    errors = counts - np.diag(counts.diagonal())
    # Errors have a scale of their own: beside the diagonal, a good model's would all be white.
    shades = np.diag(counts.diagonal() / np.maximum(measured.known_targets().sum(0), 1))
    shades -= np.sqrt(errors / max(errors.max(), 1))
    tabulated = len(counts) <= _MOST_TABULATED
    return {
        "split": measured.split,
        "available": measured.available,
        "figures": performance.per_class(measured).values,
        "wrong": int((measured.predicted != measured.targets).any(1).sum()),
        "counts": counts.tolist() if tabulated else None,
        "shades": shades.tolist() if tabulated else None,
        "picture": None if tabulated else pictures.picture_uri(pictures.heat(-shades)),
        "commonest": confusion.commonest(8),
    }


def image_cards(examples: Examples) -> list[Section]:
    if not len(examples):
        return []
    drawings = images.reconstructions(examples).drawings if images.can_draw(examples) else None
    cards = _cards(examples)
    for row, (card, image) in enumerate(zip(cards, examples.inputs().cpu().numpy(), strict=True)):
        card["image"] = _picture(image)
        card["drawings"] = {k: _picture(v) for k, v in drawings[row].items()} if drawings else {}
    return cards


def sweeps(examples: Examples) -> list[Section]:
    """As many of the examples as the page's size allows, and always one."""
    found: list[Section] = []
    used = 0
    for row in range(len(examples) if images.can_draw(examples) else 0):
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
                "classes": [_answer(examples, row, label) for label in classes],
                "layers": [_vote_maps(layer, classes) for layer in layers],
            }
        )
        last += [layer.couplings[-1] for layer in layers]
    placed = any(layer.couplings.shape[1:3] != (1, 1) for layer in layers)
    return {"panels": panels, "evenness": evenness(last), "placed": placed}


def branches(examples: Examples) -> list[list[float]] | None:
    found = images.branch_weights(examples)
    return None if found is None else found.weights.tolist()


def text_cards(examples: Examples) -> list[Section]:
    cards = _cards(examples)
    for card, text in zip(cards, examples.raw, strict=True):
        card |= {"words": [], "rest": text[:_SHOWN_CHARACTERS], "choices": [], "unread": False}
        card["cut"] = len(text) > _SHOWN_CHARACTERS
        if card["name"] == repr(text[:40]):  # A text is its own name.
            card["name"] = ""
    if len(examples) and _worth_shading(examples):
        for row, found in enumerate(texts.connections(examples)):
            cards[row] |= _shaded(found, examples, row)
    return cards


def phrases(examples: Examples) -> Section | None:
    if not _worth_shading(examples):
        return None
    sample = examples.sample(_PHRASE_TEXTS)
    few, routes = texts.connections(sample.sample(32)), texts.routes(sample[0])
    return {
        "texts": len(sample),
        "split": sample.split,
        "strongest": texts.strongest_phrases(sample),
        "evenness": evenness(couplings for one in few for couplings in one.couplings),
        "sizes": sorted({route.size for route in routes}),
        "indirect": any(route.conv for route in routes),
        "partial": any((one.strengths.sum(1) < 0.99).any() for one in few),
    }


def _worth_shading(examples: Examples) -> bool:
    return routing_name(examples) not in CONTROLS and texts.has_connections(examples)


def _picture(image: np.ndarray) -> str:
    return pictures.picture_uri(pictures.shrink(pictures.displayable(image), _PICTURE_SIDE))


def _answer(examples: Examples, row: int, label: int) -> Section:
    return {
        "label": examples.labels[label],
        "score": min(float(examples.scores[row, label]), 1.0),  # Joined capsules may be longer.
        "given": bool(examples[row].predicted[0, label]),
        "wrong": examples.targets is not None and not examples.targets[row, label],
    }


def _cards(examples: Examples) -> list[Section]:
    cards = []
    for row, (name, predicted) in enumerate(zip(examples.names, examples.predicted, strict=True)):
        true = None if examples.targets is None else examples.targets[row]
        given = examples.leading_classes(row, int(predicted.sum()))
        cards.append(
            {
                "name": name,
                "true": None if true is None else examples.named(true),
                "predicted": [_answer(examples, row, label) for label in given],
                "wrong": true is not None and bool((true != predicted).any()),
            }
        )
    return cards


def _vote_maps(layer: images.Votes, classes: list[int]) -> Section:
    shown = images.as_drawn(layer)
    even, spread = 1 / len(layer.labels), shown.spread
    colours = pictures.heat((shown.maps[:, classes] - even) / spread)
    return {
        "grid": layer.couplings.shape[1:4],
        "negative": bool((shown.maps < -1e-6).any()),
        "maps": [[pictures.picture_uri(one) for one in iteration] for iteration in colours],
        "even": even,
        "spread": spread,
    }


def _shaded(found: texts.Connections, examples: Examples, row: int) -> Section:
    """The text in pieces, and for each label on offer the shade and the strength of each."""
    words, shown, end = [], [], 0
    for index, span in enumerate(found.tokens):
        if end < span[1] <= _SHOWN_CHARACTERS:  # Special tokens have no text, and some share it.
            start = max(span[0], end)
            words.append((found.text[end:start], found.text[start : span[1]]))
            shown.append(index)
            end = span[1]
    if not words:
        return {}
    strengths = found.token_strengths[shown]
    gains = texts.excess(strengths).clip(min=0)
    shades = gains / max(gains.max(), _LEAST_EXCESS)
    answers = {c: _answer(examples, row, c) for c in examples.leading_classes(row, _MOST_CLASSES)}
    if found.has_orphan:
        answers[-1] = {"label": None}
    choices = [
        answer
        | {
            "shades": shades[:, parent].round(2).tolist(),
            "strengths": (100 * strengths[:, parent]).round(1).tolist(),
        }
        for parent, answer in answers.items()
    ]
    rest = found.text[end:_SHOWN_CHARACTERS]
    return {"words": words, "rest": rest, "choices": choices, "unread": bool(rest.strip())}
