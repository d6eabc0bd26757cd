"""The result of `torchcaps compare` as tables, for the terminal and for a page."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

PAGE = "compare"
METRICS = {
    "accuracy": "accuracy",
    "exact_match": "exact match",
    "f1": "micro-F1",
    "macro_f1": "macro-F1",
    "r2": "R²",
    "dice": "Dice",
}
WIDTH = 100
_TOO_FEW = "too few trainings for a range"
_OUTCOMES = {
    "better": "better",
    "worse": "worse",
    "within-noise": "not clearly different",
    None: "-",
}
Result = Mapping[str, Any]


class Table(NamedTuple):
    """Cells as text. The first column holds names, and the rest figures."""

    title: str
    head: list[str]
    rows: list[list[str]]

    def text(self) -> str:
        lines = [self.head, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sides = [">" if number else "<" for number in range(len(widths))]
        forms = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
        cells = ("  ".join(map(format, line, forms)).rstrip() for line in lines)
        return "\n".join([textwrap.fill(self.title, WIDTH), *cells])


def budget_text(minutes: float | None, epochs: int | None) -> str:
    """The budget of one training.

    Example:
        >>> budget_text(0.25, None), budget_text(2.5, None), budget_text(None, 1)
        ('15 s', '2.5 min', '1 epoch')
    """
    if minutes is None:
        return f"{epochs} epoch{'' if epochs == 1 else 's'}"
    return f"{60 * minutes:.3g} s" if minutes < 2 else f"{round(minutes, 1):g} min"


def headline(result: Result) -> str:
    if not result["conclusive"]:
        return "No model can be recommended yet"
    return f"Use {result['models'][result['recommendation']['model']]['title']}"


def setup(result: Result) -> str:
    """What was trained and tested, in a sentence."""
    sizes, seeds = result["examples"], len(result["seeds"])
    budget = result["budget"]
    parts = [
        f"{len(result['labels']):,} classes" if result["labels"][1:] else "a number to predict",
        f"{sizes['train']:,} training and {sizes['test']:,} test examples"
        + (
            f" in {result['groups']:,} test group{'' if result['groups'] == 1 else 's'}"
            if result["groups"]
            else ""
        ),
        *([f"{result['folds']} folds"] if result["folds"] else []),
        f"{seeds} seed{'' if seeds == 1 else 's'}",
        *([f"{budget_text(**budget)} a training"] if not result["variants"] else []),
    ]
    return "; ".join(parts) + "."


def tables(result: Result) -> dict[str, Table]:
    """`quality`, `costs` and `differences`; for images also `distortions`."""
    models, level = result["models"], f"{result['confidence']:.0%}"
    first = next(iter(models.values()))
    known = [name for name in METRICS if name in first]

    def shares(title: str, keys: Mapping[str, str]) -> Table:
        rows = [[one["title"], *(_share(one, key) for key in keys)] for one in models.values()]
        if any(key in one["too_few_trainings"] for one in models.values() for key in keys):
            title += f". A star means {_TOO_FEW}"
        return Table(title, ["model", *keys.values()], rows)

    found = {
        "quality": shares(
            f"On the test examples, in percent, with the likely range ({level} interval)",
            {name: METRICS[name] for name in known},
        )
    }
    if amounts := result["distortions"]:
        main = next(name for name in known if f"rotated_{name}" in first)
        found["distortions"] = shares(
            f"The {METRICS[main]} on distorted test images",
            {
                f"rotated_{main}": f"rotated up to {amounts['degrees']:g} degrees",
                f"scaled_{main}": f"scaled up to {amounts['scale']:.0%} either way",
            },
        )
    columns = {
        "parameters": ("parameters", ",d"),
        "train_seconds": ("seconds", ",.1f"),
        "epochs": ("epochs", ",.1f"),
        "train_examples_per_second": ("train/s", ",.0f"),
        "predict_examples_per_second": ("predict/s", ",.0f"),
        "coupling_entropy": ("entropy", ".3f"),
    }
    found["costs"] = Table(
        "One training: speeds in examples a second, and coupling entropy (1 is uniform)",
        ["model", *(heading for heading, _ in columns.values())],
        [
            [entry["title"], *(_cell(entry[key], form) for key, (_, form) in columns.items())]
            for entry in models.values()
        ],
    )
    metric, ours = METRICS[result["metric"]], first["title"]
    title = f"The lead of {ours} in {metric}, in percentage points"
    head = ["against", "lead", "likely range", "it is"]
    if result["variants"]:
        title = f"The difference in {metric} from {ours}, in percentage points"
        head = ["variant", "difference", *head[2:]]
    rows = [
        [
            models[name]["title"],
            f"{100 * one['difference']:+z.1f}",
            _TOO_FEW
            if one["too_few_trainings"]
            else "{:+.1f} to {:+.1f}".format(*(100 * end for end in one["interval"])),
            _OUTCOMES[one["outcome"]],
        ]
        for name, one in result["differences"].items()
    ]
    return found | {"differences": Table(title, head, rows)}


def as_text(result: Result, name: str) -> str:
    """Everything for a terminal. Only the command, which is to be copied, may exceed `WIDTH`."""
    clauses = result["verdict"].replace("; ", ";\n").splitlines()
    advice = result["recommendation"]
    reason = textwrap.fill(advice["reason"], WIDTH, break_on_hyphens=False)
    blocks = [
        f"{headline(result)}.\n{reason}\n\n  {advice['command']}",
        textwrap.fill(f"{name}: {setup(result)}", WIDTH),
        *(table.text() for table in tables(result).values()),
        "\n".join(textwrap.fill(clause, WIDTH) for clause in clauses),
    ]
    return "\n\n".join(blocks)


def write_page(path: Path, result: Result) -> None:
    """One self-contained HTML file."""
    from torchcaps.report.canvas import figure_uri
    from torchcaps.report.intervals import Span, spans
    from torchcaps.report.page import save

    metric, models = result["metric"], result["models"]

    def span(value: float, ends: list[float], vague: bool, seeds: Sequence[float] = ()) -> Span:
        return Span(value, [value, value] if vague else ends, seeds)

    scores = {
        entry["title"]: span(
            entry[metric],
            entry[f"{metric}_interval"],
            metric in entry["too_few_trainings"],
            entry["per_seed"][metric],
        )
        for entry in models.values()
    }
    leads = {
        models[name]["title"]: span(one["difference"], one["interval"], one["too_few_trainings"])
        for name, one in result["differences"].items()
    }
    lead = "difference from the first" if result["variants"] else "the capsule model's lead"
    save(
        path,
        PAGE,
        result=result,
        source=Path(result["data"]).name,
        setup=setup(result),
        headline=headline(result),
        metric=METRICS[metric],
        tables=tables(result),
        scores=figure_uri(spans(scores, f"{METRICS[metric]} (%)")),
        leads=figure_uri(spans(leads, f"{lead} (points)", reference=0)),
    )


def _share(entry: Result, key: str) -> str:
    if key in entry["too_few_trainings"]:
        return f"{100 * entry[key]:.1f} *"
    low, high = (100 * end for end in entry[f"{key}_interval"])
    return f"{100 * entry[key]:.1f} ({low:.1f}-{high:.1f})"


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
