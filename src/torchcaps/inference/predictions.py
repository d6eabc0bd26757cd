"""The answer for one input."""

from typing import Any, NamedTuple


class Prediction(NamedTuple):
    """The answer for one input: `label` or `labels` and every class's figures, or else an error.

    Attributes:
        input: A path, or a text that was given directly.
        row: Where the input is a table, the row.
        probabilities: The calibrated probability of each class.
        top: With `top_k`, the likeliest labels and their probabilities, best first.
    """

    input: str
    label: str | None = None
    scores: dict[str, float] | None = None
    error: str | None = None
    labels: list[str] | None = None
    row: int | None = None
    probabilities: dict[str, float] | None = None
    top: list[tuple[str, float]] | None = None


def as_object(prediction: Prediction) -> dict[str, Any]:
    """What `predict --json` prints."""
    keys = ("input", "row", "label", "labels", "scores", "probabilities", "error")
    content = {key: value for key in keys if (value := getattr(prediction, key)) is not None}
    if prediction.top is not None:
        content["top"] = [{"label": label, "probability": share} for label, share in prediction.top]
    return content


def as_cells(prediction: Prediction) -> list[str]:
    """The label and its probability, or several of each joined by |; then the pairs of `top`."""
    labels = (prediction.labels or []) if prediction.label is None else [prediction.label]
    shares = (f"{(prediction.probabilities or {})[label]:.4f}" for label in labels)
    cells = ["|".join(labels), "|".join(shares)]
    # A single label is the first of `top` already.
    for label, share in (prediction.top or [])[prediction.label is not None :]:
        cells += [label, f"{share:.4f}"]
    return cells
