"""README.md: the model card of a saved run."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import IN_MEMORY
from torchcaps.models import Model, ModelSpec
from torchcaps.models.memory import count_parameters
from torchcaps.models.user import is_built_in
from torchcaps.report.comparison import METRICS
from torchcaps.report.markdown import plain
from torchcaps.runs.command import train_command
from torchcaps.runs.config import RunConfig
from torchcaps.runs.folder import Run
from torchcaps.validation import as_json
from torchcaps.version import __version__

Figures = Mapping[str, Mapping[str, float]]
_MOST_LABELS = 30
_OWN_FLAGS = ("lr", "batch_size", "augment")
_NOT_CHOSEN = ("num_classes", "encoder", "finetune", "arguments", "augment_if_suited", *_OWN_FLAGS)


def model_card(run: Run, config: RunConfig, model: Model, figures: Figures) -> str:
    """`config` is the run's as it is saved, and `figures` are by the name of their row."""
    labels = ", ".join(map(plain, config.labels[:_MOST_LABELS]))
    if more := len(config.labels[_MOST_LABELS:]):
        labels += f" and {more:,} more"
    name, data = plain(config.model), plain(Path(config.source).name)
    command = _command(run, config)
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", command))])
    own = "" if is_built_in(type(model)) else f"First import the module that defines {name}.\n\n"
    parts = [
        "---\nlibrary_name: torchcaps\n---",
        f"# {name} on {data}",
        f"The model has {count_parameters(model):,} parameters. Its task is to {config.task} "
        f"{plain(config.kind)} input. Its outputs: {labels}.",
        "## Figures",
        _table(figures) if figures else "None were measured with these weights.",
        "## Use",
        f"{own}```python\nimport torchcaps\n\n"
        'model = torchcaps.load("hf://USER/NAME")  # or this folder\nmodel.predict(inputs)\n```',
        "## Training",
        f"{fence}sh\n{command}\n{fence}",
        f"Saved by torchcaps {__version__}. `config.json` holds every setting.",
    ]
    return "\n\n".join(parts) + "\n"


def _table(figures: Figures) -> str:
    names = [key for key in next(iter(figures.values())) if key != "examples"]
    lines = [["", "examples", *(plain(METRICS.get(key, key)) for key in names)]]
    lines.append(["---", *["---:"] * (1 + len(names))])
    for row, own in figures.items():
        values = (f"{own[key]:.4f}" if key in own else "" for key in names)
        lines.append([plain(row), f"{own.get('examples', 0):,.0f}", *values])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _command(run: Run, config: RunConfig) -> str:
    """One that gives the run's settings. It names only those that its recipe does not."""
    training, spec, preprocessing = config.training, run.model_spec, run.preprocessing()
    recipe, row = training["recipe"], spec.model_class.recipes.get(training["recipe_name"])
    usual = ModelSpec.resolve(config.model, {}, row.arguments if row else None).arguments
    usual |= {f"recipe.{key}": value for key, value in (vars(row) if row else {}).items()}
    implied = {*_NOT_CHOSEN, *preprocessing.model_arguments(), *run.task.model_arguments}
    settings = spec.arguments | {f"recipe.{key}": value for key, value in recipe.items()}
    keywords: dict[str, Any] = {
        "model": config.model,
        "recipe": row and training["recipe_name"],
        "epochs": None if training["stops_early"] else training["epochs"],
        "seed": config.seed,
        "finetune": spec.model_class.takes_backbone and spec.arguments["finetune"],
        **{key: training[key] for key in ("minutes", "split_seed", "balance", "init", "backbone")},
        **{key: training.get(key) for key in ("vectors", "max_length", "image_size")},
        **{key: recipe[key] for key in _OWN_FLAGS},
        **preprocessing.chosen_options(),
        **{
            key: tuple(one) if isinstance(one, list) else one
            for key, one in config.data_options.items()
        },
        "set": {
            key: value
            for key, value in settings.items()
            if key.removeprefix("recipe.") not in implied
            and as_json(value) != as_json(usual.get(key))
        },
    }
    given = {key: one for key, one in keywords.items() if one is not None and one is not False}
    imports = [] if is_built_in(spec.model_class) else ["--import", "MODULE"]
    return train_command(["DATA" if config.source == IN_MEMORY else config.source, *imports], given)
