"""Training every model on every split with every seed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from torchcaps.comparison.entrants import CAPSULE, Duration, Entrants
from torchcaps.comparison.kept import split_identity
from torchcaps.comparison.measure import (
    PLAIN,
    Measured,
    distorted_tests,
    measure_network,
    measure_probe,
    measure_tfidf,
    measure_trees,
)
from torchcaps.comparison.runner import Arrays, Facts, Job, digest, run_jobs
from torchcaps.data import Split
from torchcaps.errors import logger
from torchcaps.kinds import Store
from torchcaps.report.comparison import METRICS
from torchcaps.training.api import quiet
from torchcaps.training.plan import Plan, plan_run

_RIVALS = {"tfidf": measure_tfidf, "linear-probe": measure_probe, "trees": measure_trees}
# Each fold has seeds of its own, so that its trainings are independent of the other folds'.
_SEEDS_APART = 1000
Results = dict[str, list[list[Measured]]]
"""By model, then by fold, then by seed. A linear model has no randomness, and so one seed."""


def run_rounds(
    entrants: Entrants,
    splits: Sequence[Split],
    seeds: Sequence[int],
    budgets: Mapping[str, Sequence[Duration]],
    folder: Path,
) -> Results:
    """Networks with equal plans and budgets share their trainings, whose results `folder` keeps."""

    @lru_cache(maxsize=1)
    def prepared(fold: int) -> tuple[dict[str, Plan], dict[int, dict[str, Store]]]:
        plans = entrants.replanned(splits[fold]) if fold else entrants.plans
        by_store = {id(plan.store): plan for plan in plans.values()}
        return plans, {key: distorted_tests(one, entrants.shared) for key, one in by_store.items()}

    def train(name: str, fold: int, seed: int, runs: Path) -> tuple[Facts, Arrays]:
        plans, distorted = prepared(fold)
        plan, options = plans[name], entrants.options(name)
        tests = distorted[id(plan.store)]
        measured = measure_network(plan, tests, options, seed, budgets[name], runs)
        _log(measured, plan)
        return measured.stored()

    @lru_cache(maxsize=1)
    def frozen() -> Plan:
        """For the probe, while the capsule model fine-tunes."""
        plain = replace(entrants.shared, finetune=None, augment=None, recipe=None)
        plain = replace(plain, set=plain.set_arguments())
        with quiet():
            return plan_run(entrants.plans[CAPSULE].dataset, plain, splits[0], equal_terms=True)

    def fit(rival: str, fold: int, runs: Path) -> tuple[Facts, Arrays]:
        if entrants.shared.finetune:
            plan = replace(frozen(), split=splits[fold])
            return _RIVALS[rival](plan, distorted_tests(plan, entrants.shared)).stored()
        plans, distorted = prepared(fold)
        return _RIVALS[rival](plans[CAPSULE], distorted[id(plans[CAPSULE].store)]).stored()

    keys = {name: digest(entrants.identities[name], budgets[name]) for name in entrants.plans}
    total, number = len(set(keys.values())) * len(splits) * len(seeds), 0
    jobs: dict[Path, Job[Measured]] = {}
    paths: dict[str, list[list[Path]]] = {name: [[] for _ in splits] for name in entrants.titles}
    for fold, split in enumerate(splits):
        place, rows = f", fold {fold + 1}" if len(splits) > 1 else "", split_identity(split)
        # Models take turns, so that a change in the machine's load meets them alike.
        for seed in seeds:
            own_seed = seed + _SEEDS_APART * fold
            for name, key in keys.items():
                path = folder / f"{digest(key, rows, own_seed)[:24]}.json"
                paths[name][fold].append(path)
                if path not in jobs:
                    number += 1
                    title = f"Training {number} of {total}: {entrants.titles[name]}{place}"
                    work = partial(train, name, fold, own_seed)
                    jobs[path] = Job(f"{title}, seed {seed}", name, path, work, Measured.restore)
        if rival := entrants.rival:
            path = folder / f"{digest(keys[CAPSULE], rows, rival)[:24]}.json"
            paths[rival][fold].append(path)
            title = f"Fitting {entrants.titles[rival]}{place}"
            jobs[path] = Job(title, rival, path, partial(fit, rival, fold), Measured.restore)
    found = run_jobs(list(jobs.values()))
    return {name: [[found[one] for one in fold] for fold in own] for name, own in paths.items()}


def _log(measured: Measured, plan: Plan) -> None:
    figures = plan.task.judge(measured.decisions[PLAIN], plan.dataset.targets[plan.split["test"]])
    logger.info(
        f"  {measured.epochs:.1f} epochs in {measured.train_seconds:.1f} s; "
        f"{METRICS[plan.criterion]} {figures[plan.criterion]:.1%} on the test examples"
    )
