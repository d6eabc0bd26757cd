"""The page of `torchcaps explain`: which examples it shows, and which figures apply to them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchcaps.data import Item
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, option, warn
from torchcaps.explain import audited, cards, masks, numbers, performance, sections
from torchcaps.explain.routing import CONTROLS, routing_name
from torchcaps.explain.scored import (
    MAX_EXAMPLES,
    Examples,
    as_classifier,
    from_items,
    from_selection,
    labelled,
    plain_inference,
    raw_items,
    sampled,
    typical,
)
from torchcaps.inference import Predictor
from torchcaps.inference.inputs import read_inputs
from torchcaps.inference.predictor import check_count
from torchcaps.inference.segmenter import Segmenter
from torchcaps.inference.selection import Data, groups_of
from torchcaps.models.memory import count_parameters
from torchcaps.report.page import check_writable, save
from torchcaps.runs.findings import Findings
from torchcaps.runs.folder import PAGE
from torchcaps.tasks import OneLabel, SeveralLabels
from torchcaps.validation import Positive, check_option

MOST_INPUTS = 24
IMPORTANCE_SECONDS = 10
_NAME = "explain"
_TEMPLATES = {"regress": "explain_regress", "segment": "explain_segment"}
_WORDING: dict[type, dict[str, str]] = {
    OneLabel: {
        "aim": "choose among",
        "mistakes": "The most confident come first.",
        "confusion": "",
    },
    SeveralLabels: {
        "aim": "give any of",
        "mistakes": "Confidently given wrong labels come first, and missing labels last.",
        "confusion": "An example counts in the row of each label that it has, and off the diagonal "
        "only for a label given wrongly.",
    },
}
_MOST_ERRORS = 10  # listed on the page
_LABEL_OPTIONS = ("label_column", "label_separator")
_Path = str | os.PathLike[str]


class Page(NamedTuple):
    """Where the page was written, and why each unreadable input is not on it."""

    path: Path
    errors: list[str]


def write_page(
    classifier: Any,
    inputs: Any = (),
    *,
    texts: str | Iterable[str] = (),
    out: _Path | None = None,
    data: Data | None = None,
    max_examples: int = MAX_EXAMPLES,
    importance_seconds: float = IMPORTANCE_SECONDS,
    **options: Any,
) -> Page:
    """Write one self-contained HTML page of all the figures that apply to a run.

    Args:
        classifier: From `torchcaps.load` or `torchcaps.train`, or a fitted `CapsuleClassifier`.
        inputs: Files, folders and tables, as for `Classifier.predict_files`, or images or
            signals in memory. The first 24 are shown. Without any, typical examples of the run's
            data are.
        texts: Texts to show before them.
        out: Default: explain.html in the run folder, or for an estimator in the current
            one. Only an earlier page is overwritten.
        data: Labelled data in place of the run's own, as for `held_out`.
        max_examples: As for `held_out`.
        importance_seconds: Examples and mistakes get their importance for this long, and the
            first two of each however long it takes.
        **options: How to read tables, as for `Classifier.predict_files`. Those on labels
            apply to `data`, and without `inputs` all do.
    """
    model, classifier = classifier, as_classifier(classifier)
    run = classifier.run
    usual = run.default_page() if model is classifier else Path(PAGE)
    path = usual if out is None else as_path(out, option("out"))
    if path.is_symlink() and path.parent.resolve() == run.path.resolve():
        raise TorchcapsError(
            f"{path} is a link, and those in a run folder are not followed. Remove it, or choose "
            f"another {option('out')}."
        )
    check_writable(path, _NAME)
    check_count(option("max_examples"), max_examples)
    seconds = check_option("importance_seconds", importance_seconds, Positive) or IMPORTANCE_SECONDS
    items = classifier.preprocessing.text_items([texts] if isinstance(texts, str) else list(texts))
    paths = _listed(model, inputs)
    notices: list[str] = []
    items, encoded, errors = _read(classifier, [*items, *paths], options, notices)

    # Beside INPUTs, whose columns may differ, only the options on labels are meant for the data.
    meant = () if data is None else _LABEL_OPTIONS if paths else options
    for_data = {name: value for name, value in options.items() if name in meant}
    selection = curves = findings = None
    try:
        selection = labelled(classifier, data, None, for_data)
    except TorchcapsError as error:
        if data is not None:
            raise
        # The first sentence names the cause. The rest is advice on evaluate's DATA argument.
        reason = re.split(r"(?<=\.)\s(?=[A-Z])", str(error))[0]
        _notice(
            notices,
            f"The figures that need the run's data are left out. {reason} To get them, give the "
            f"data with {option('data')}.",
        )
    try:
        curves = sections.training(performance.history(classifier)) if run.has_folder else None
    except TorchcapsError as error:
        _notice(notices, str(error))
    try:
        findings = Findings.of_run(run)
    except TorchcapsError as error:
        _notice(notices, str(error))
    notices += [f"Not shown: {error}" for error in errors[:_MOST_ERRORS]]
    if len(errors) > _MOST_ERRORS:
        notices.append(f"{len(errors) - _MOST_ERRORS:,} more inputs could not be read.")

    if isinstance(classifier, Segmenter):
        content = masks.sections(classifier, items, encoded, selection, max_examples)
    else:
        given = from_items(classifier, items, encoded) if items else None
        measured = selection and from_selection(classifier, selection, max_examples)
        groups = None
        if selection and run.task.interval_figures:
            groups = groups_of(run, selection.dataset, for_data)
            groups = groups[sampled(selection, max_examples).indices]
        content = _SECTIONS[run.task.name](given, measured, groups, seconds)
        content["audited"] = selection and measured and audited.section(selection, measured)
    save(
        path,
        _NAME,
        template=_TEMPLATES.get(run.task.name),
        run=run.path.resolve().name if model is classifier else type(model).__name__,
        model=run.config.model,
        source=Path(run.config.source).name,
        parameters=count_parameters(classifier.model),
        labels=classifier.labels,
        wording=_WORDING.get(type(run.task)),
        notices=notices,
        more_time=option("importance_seconds"),
        least_probability=option("min_probability"),
        curves=curves,
        findings=findings,
        split=selection and selection.split,
        **content,
    )
    return Page(path, errors)


def _listed(model: Any, inputs: Any) -> list[Any]:
    """Paths as they are, and inputs in memory as items."""
    if isinstance(inputs, str | os.PathLike):
        return [inputs]
    if getattr(inputs, "ndim", 1) > 1 or not isinstance(inputs, Iterable):  # Or one picture.
        return raw_items(model, inputs)
    listed = list(inputs)
    named = all(isinstance(one, str | os.PathLike | Item) for one in listed)
    return listed if named else raw_items(model, listed)


def _notice(notices: list[str], message: str) -> None:
    notices.append(message)
    warn(message)


def _read(
    classifier: Predictor, inputs: list[Any], options: dict[str, Any], notices: list[str]
) -> tuple[list[Item], list[Any], list[str]]:
    items: list[Item] = []
    encoded, errors = [], []
    for item, one in read_inputs(classifier.run, classifier.preprocessing, inputs, options):
        if item.error is not None:
            errors.append(item.error)
        elif len(items) == MOST_INPUTS:
            _notice(notices, f"Only the first {MOST_INPUTS} inputs are shown.")
            break
        else:
            items.append(item)
            encoded.append(one)
    if inputs and not items:
        reasons = [*errors[:_MOST_ERRORS], "There is no input to show, so no page was written."]
        raise TorchcapsError("\n".join(reasons))
    return items, encoded, errors


def _example_sections(
    given: Examples | None, measured: Examples | None, groups: np.ndarray | None, seconds: float
) -> dict[str, Any]:
    shown = given or (typical(measured) if measured else None)
    content: dict[str, Any] = dict.fromkeys(
        ("cards", "noun", "shape", "drawings", "votes", "branches", "phrases", "capsule_dim")
    )
    content |= {"own_inputs": given is not None, "routing": None, "control": False}
    results = sections.results(measured) if measured else None
    content |= {"results": results, "headline": results and results["headline"], "numeric": False}
    if shown is None:
        return content
    with plain_inference():
        scores, capsules, _ = shown.classifier.model(shown[0].inputs())
    if capsules is not None:
        content["capsule_dim"] = capsules.shape[-1]
        content["routing"] = routing_name(shown)
        content["control"] = content["routing"] in CONTROLS
        content["scores_are_lengths"] = scores.allclose(capsules.norm(dim=-1), atol=1e-4)
    if drawn_as := shown.classifier.preprocessing.drawn_as:
        content |= cards.layout(shown) | _FIGURES[drawn_as](shown, measured)
        content |= cards.galleries(cards.STYLES[drawn_as], shown, measured, seconds)
    return content


def _text_figures(shown: Examples, measured: Examples | None) -> dict[str, Any]:
    return {"phrases": sections.phrases(shown, measured)}


def _image_figures(shown: Examples, measured: Examples | None) -> dict[str, Any]:
    return {
        "drawings": sections.drawings(shown, measured),
        "votes": sections.votes(shown),
        "branches": sections.branches(shown),
    }


def _volume_figures(shown: Examples, measured: Examples | None) -> dict[str, Any]:
    return {"branches": sections.branches(shown)}


_FIGURES = {
    "image": _image_figures,
    "row": lambda shown, measured: {},
    "signal": _image_figures,
    "text": _text_figures,
    "volume": _volume_figures,
}
_SECTIONS = {"classify": _example_sections, "regress": numbers.sections}
