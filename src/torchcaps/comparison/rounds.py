"""Training every model on every split with every seed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from torchcaps.comparison.entrants import CAPSULE, UNIFORM, Duration, replan
from torchcaps.comparison.measure import (
    PLAIN,
    Measured,
    distorted_tests,
    measure_network,
    measure_probe,
    measure_tfidf,
)
from torchcaps.data import Split
from torchcaps.errors import logger
from torchcaps.report.comparison import METRICS
from torchcaps.training import TrainOptions
from torchcaps.training.api import quiet
from torchcaps.training.plan import Plan, plan_run

_LINEAR = {"tfidf": measure_tfidf, "linear-probe": measure_probe}
Results = dict[str, list[list[Measured]]]
"""By model, then by fold, then by seed. A linear model has no randomness, and so one seed."""


def distinct(plans: dict[str, Plan]) -> dict[str, Plan]:
    """Without a control that is the capsule model itself."""
    same = plans[UNIFORM] is plans[CAPSULE]
    return {name: plan for name, plan in plans.items() if not (same and name == UNIFORM)}


def run_rounds(
    plans: dict[str, Plan],
    splits: Sequence[Split],
    seeds: Sequence[int],
    budgets: Mapping[str, Sequence[Duration]],
    options: TrainOptions,
) -> Results:
    """`plans` are those of the first split."""
    results: Results = defaultdict(list, {name: [] for name in plans})
    numbers, total = count(1), len(distinct(plans)) * len(splits) * len(seeds)
    frozen = _frozen_plan(plans[CAPSULE], options) if options.finetune else None
    for fold, split in enumerate(splits):
        plans = replan(plans, split, options) if fold else plans
        place = f", fold {fold + 1}" if len(splits) > 1 else ""
        distorted = {
            name: distorted_tests(plan, options) for name, plan in plans.items() if name != UNIFORM
        }
        distorted[UNIFORM] = distorted[CAPSULE]
        found: dict[str, list[Measured]] = defaultdict(list)
        # Models take turns, so that a change in the machine's load meets them alike.
        for seed in seeds:
            for name, plan in distinct(plans).items():
                logger.info(f"Training {next(numbers)} of {total}: {name}{place}, seed {seed}")
                found[name].append(
                    measure_network(plan, distorted[name], options, seed, budgets[name])
                )
                _log(found[name][-1], plan)
        found.setdefault(UNIFORM, found[CAPSULE])

        capsule = plans[CAPSULE]
        if rival := capsule.kind.linear_rival:
            logger.info(f"Fitting {rival}{place}")
            plan = replace(frozen, split=split) if frozen else capsule
            tests = distorted_tests(plan, options) if frozen else distorted[CAPSULE]
            found[rival].append(_LINEAR[rival](plan, tests))
        for name, measured in found.items():
            results[name].append(measured)
    return dict(results)


def _frozen_plan(capsule: Plan, options: TrainOptions) -> Plan:
    """For the probe, while the capsule model fine-tunes."""
    plain = replace(options, finetune=None, augment=None, recipe=None)
    with quiet():
        return plan_run(capsule.dataset, plain, capsule.split)


def _log(measured: Measured, plan: Plan) -> None:
    figures = plan.task.judge(measured.decisions[PLAIN], plan.dataset.targets[plan.split["test"]])
    logger.info(
        f"  {measured.epochs:.1f} epochs in {measured.train_seconds:.1f} s; "
        f"{METRICS[plan.criterion]} {figures[plan.criterion]:.1%} on the test examples"
    )
