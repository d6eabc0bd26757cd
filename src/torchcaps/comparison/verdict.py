"""When a comparison is too weak for a verdict, and the sentence that gives one otherwise."""

from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Any, NamedTuple

from torchcaps.comparison.entrants import UNIFORM
from torchcaps.comparison.noise import Sample
from torchcaps.comparison.summary import Folds
from torchcaps.data.messages import counted
from torchcaps.errors import option, warn
from torchcaps.report.comparison import METRICS

# With fewer, an accuracy is uncertain by ten points or so, and a rare kind of group is missed.
LEAST_EXAMPLES, LEAST_GROUPS = 100, 10
# The share of its recipe's epochs below which a model is taken to be cut short.
_SHORT = 0.4


class Obstacle(NamedTuple):
    """Why no verdict would be fair, and what to do about it."""

    reason: str
    fix: str


def design_obstacles(sample: Sample, seeds: int, *, folded: bool) -> list[Obstacle]:
    """Those that are known before any training."""
    found, use_all = [], "" if folded else f", or test on all of them with {option('folds', 5)}"
    if sample.examples < LEAST_EXAMPLES:
        reason = f"there are too few test examples ({sample.examples}; it takes {LEAST_EXAMPLES})"
        found.append(Obstacle(reason, f"Add examples{use_all}."))
    elif sample.units < LEAST_GROUPS:
        reason = f"there are too few test groups ({sample.units}; it takes {LEAST_GROUPS})"
        found.append(Obstacle(reason, f"Add groups{use_all}."))
    if seeds == 1:
        found.append(
            Obstacle("one seed cannot show the noise of training", f"Give more {option('seeds')}.")
        )
    return found


def shortfall(folds: Folds) -> str | None:
    """How many of its recipe's epochs a network had, if they were too few."""
    wanted, done = folds[0][0].recipe_epochs, mean(one.epochs or 0 for x in folds for one in x)
    return (
        f"{done:.1f} of {counted(wanted, 'epoch')}" if wanted and done < _SHORT * wanted else None
    )


def budget_obstacles(
    results: Mapping[str, Folds], figures: Mapping[str, float], guessing: float, flag: str
) -> list[Obstacle]:
    """Warn of networks that were cut short. One that then learned nothing is an obstacle.

    Args:
        figures: Each model's main figure, which for a constant answer is `guessing`.
        flag: The option that gives more training.
    """
    short, unlearned = [], []
    for name, folds in results.items():
        if had := shortfall(folds):
            short.append(f"{name} had {had}")
            # Nine tenths of a constant answer's mistakes remain.
            if 1 - figures[name] >= 0.9 * (1 - guessing):
                unlearned.append(name)
    if short:
        warn(
            f"The budget was short for the recipes: {', '.join(short)}. The figures favour "
            f"whichever learns fastest; give more {flag}."
        )
    if not unlearned:
        return []
    *others, last = unlearned
    names = f"{', '.join(others)} and {last}" if others else last
    return [Obstacle(f"the budget was too short for {names} to learn", f"Give more {flag}.")]


def announce(obstacles: Sequence[Obstacle]) -> None:
    for reason, fix in obstacles:
        warn(f"No verdict is possible, as {reason}. {fix}")


def sentence(
    differences: Mapping[str, Mapping[str, Any]],
    baseline: str,
    titles: Mapping[str, str],
    metric: str,
    obstacles: Sequence[Obstacle],
    *,
    identical: bool,
) -> str:
    """Capsules against the best `baseline`, and routing against uniform couplings."""
    same = "the couplings are uniform already, so routing is not tested"
    if obstacles:
        return f"No verdict, as {obstacles[0].reason}{f'; {same}' if identical else ''}."
    rival = f"the best baseline, {titles[baseline]},"
    if UNIFORM not in differences:
        return f"In {METRICS[metric]}, {_clause(differences[baseline], 'your model', rival, 's')}."
    first = _clause(differences[baseline], "capsules", rival, "")
    second = _clause(differences[UNIFORM], "routing", "uniform couplings", "s")
    return f"In {METRICS[metric]}, {first}; {same if identical else second}."


def of_variants(
    differences: Mapping[str, Mapping[str, Any]],
    first: str,
    metric: str,
    obstacles: Sequence[Obstacle],
) -> str:
    """Each variant against the `first`."""
    if obstacles:
        return f"No verdict, as {obstacles[0].reason}."
    clauses = (
        _clause(found, f"“{name}”", f"“{first}”", "s") for name, found in differences.items()
    )
    return f"In {METRICS[metric]}, {'; '.join(clauses)}."


def _clause(found: Mapping[str, Any], ours: str, theirs: str, ending: str) -> str:
    if found["outcome"] == "within-noise":
        return f"{ours} and {theirs} do not differ beyond the noise"
    verb = "beat" if found["outcome"] == "better" else "trail"
    gap = points(abs(found["difference"]))
    return f"{ours} {verb}{ending} {theirs} by {gap} points, which exceeds the noise"


def points(gap: float) -> str:
    """A difference of shares in percentage points, never rounded to nothing."""
    return f"{100 * gap:.1f}" if gap >= 0.001 else f"{100 * gap:.1g}"
