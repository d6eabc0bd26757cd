"""Labels that stand for no label, such as the -1 of a test split whose answers are kept back."""

from collections import defaultdict
from collections.abc import Sequence

from torchcaps.data.labels import label_key
from torchcaps.data.messages import counted
from torchcaps.data.questions import Question
from torchcaps.errors import option, warn

_UNLABELLED = {"unlabeled", "unlabelled", "unsup"}
_BLANKS = {"n/a", "#n/a", "nan", "null"}  # NA may be North America.
_STAND_INS = {*_UNLABELLED, "-1", "-100", "-", "?", "unknown", "none", "null", "nan", "na", "n/a"}


def withheld_rows(
    rows: Sequence[Sequence[str] | None], splits: Sequence[str], missing: str | None, *, ask: bool
) -> tuple[list[int], str | None]:
    """The rows whose label is withheld, and what stands for that in any split, if anything does.

    Args:
        missing: `DataOptions.missing_label`.
        ask: Whether to raise if that is in doubt. A run's labels have settled it.
    """
    if missing == "none":
        return [], missing
    keys = {labels: tuple(map(label_key, labels)) for labels in {tuple(row or ()) for row in rows}}
    by_split: dict[str, set[str]] = defaultdict(set)
    for split, labels in {
        (split, tuple(row)) for split, row in zip(splits, rows, strict=True) if row
    }:
        by_split[split].update(keys[labels])
    trained = by_split.get("train", set())
    stand_ins = _STAND_INS - trained | {"-1"}
    hidden = {
        split
        for split, labels in by_split.items()
        if split != "train" and trained and len(labels) == 1 and labels <= stand_ins
    }
    if missing is None and len(trained) > 2:
        missing = min(trained & (_UNLABELLED | _BLANKS if ask else _UNLABELLED), default=None)
    numbers = {str(number) for number in range(len(trained) - 1)}
    if missing is None and len(trained) > 2 and trained == {"-1", *numbers}:
        if any(by_split[split] == {"-1"} for split in hidden):
            missing = "-1"
        elif ask and len(numbers) > 2:  # -1, 0 and 1 are a usual scale.
            raise Question(
                f"Beside the labels 0 to {len(numbers) - 1}, -1 can mark rows without a label, or "
                f"be a class. Give {option('missing_label', '-1')} for the first, or "
                f"{option('missing_label', 'none')} for the second.",
                [{"missing_label": "-1"}, {"missing_label": "none"}],
            )
    marked = missing and (label_key(missing),)
    found = [
        row
        for row, (split, labels) in enumerate(
            zip(splits, rows, strict=True) if hidden or marked else ()
        )
        if labels and (split in hidden or keys[tuple(labels)] == marked)
    ]
    if found:
        whole = f", among them all of the {' and '.join(sorted(hidden))} split" if hidden else ""
        warn(
            f"Leaving out {counted(len(found), 'row')} whose label {(rows[found[0]] or [''])[0]!r} "
            f"stands for none{whole}. To keep them, give {option('missing_label', 'none')}."
        )
    return found, missing
