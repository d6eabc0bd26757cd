"""The answer for one input."""

from typing import Any, NamedTuple

from torchcaps.data import Item

UNSURE = "(unsure)"


class Prediction(NamedTuple):
    """The answer for one input: `label` or `labels` and every class's figures, or else an error.

    Attributes:
        input: A path, or a text that was given directly.
        label: None too below `min_probability` or `min_familiarity`.
        row: Where the input is a table, the row.
        probabilities: The calibrated probability of each class.
        top: With `top_k`, the likeliest labels and their probabilities, best first.
        value: In regression, the number, or None below `min_familiarity`.
        pixels: In segmentation, how many each class has.
        mask: The file to which that mask was written.
        familiarity: How like the training data the input is, if the run can tell.
    """

    input: str
    label: str | None = None
    scores: dict[str, float] | None = None
    error: str | None = None
    labels: list[str] | None = None
    row: int | None = None
    probabilities: dict[str, float] | None = None
    top: list[tuple[str, float]] | None = None
    value: float | None = None
    pixels: dict[str, int] | None = None
    mask: str | None = None
    familiarity: float | None = None

    @classmethod
    def of(cls, item: Item, **fields: Any) -> "Prediction":
        row = None if item.row is None else int(item.row)
        return cls(item.name, row=row, error=item.error, **fields)

    @property
    def answered(self) -> bool:
        return (self.scores, self.value, self.pixels, self.familiarity) != (None,) * 4


def as_object(prediction: Prediction) -> dict[str, Any]:
    """What `predict --json` prints."""
    keys = (
        "input",
        "row",
        "label",
        "labels",
        "scores",
        "probabilities",
        "value",
        "familiarity",
        "mask",
        "pixels",
        "error",
    )
    withheld = None  # The answer's key stays, with null.
    if prediction.answered and prediction.pixels is None and prediction.labels is None:
        withheld = "value" if prediction.scores is None else "label"
    values = {key: getattr(prediction, key) for key in keys}
    content = {key: value for key, value in values.items() if value is not None or key == withheld}
    if prediction.top is not None:
        content["top"] = [{"label": label, "probability": share} for label, share in prediction.top]
    return content


def as_cells(prediction: Prediction) -> list[str]:
    """The label and its probability, or several of each joined by |; then the pairs of `top`."""
    if prediction.value is not None:
        return [f"{prediction.value:.7g}"]
    if prediction.pixels is not None:
        counts = [f"{label}: {count}" for label, count in prediction.pixels.items()]
        return [*filter(None, [prediction.mask]), *counts]
    if prediction.scores is None:
        return [UNSURE]
    shares, top = prediction.probabilities or {}, prediction.top or []
    if prediction.labels is not None:
        labels = prediction.labels
        cells = ["|".join(labels), "|".join(f"{shares[label]:.4f}" for label in labels)]
    else:  # A single label is the likeliest, and so the first of `top`.
        label = UNSURE if prediction.label is None else prediction.label
        cells, top = [label, f"{max(shares.values()):.4f}"], top[1:]
    for label, share in top:
        cells += [label, f"{share:.4f}"]
    return cells
