"""Whether training can go on from what a run has stored. `runs` knows no recipes or optimisers."""

from torchcaps.models import Model
from torchcaps.runs import Checkpoint, Run
from torchcaps.runs.errors import damaged
from torchcaps.runs.folder import CHECKPOINT, CONFIG
from torchcaps.runs.restoring import check_weights
from torchcaps.runs.schema import check_fields
from torchcaps.training.average import averaged
from torchcaps.training.optimizer import Optimizer
from torchcaps.training.plan import TrainingSettings


def check_settings(run: Run) -> None:
    """Raise unless `TrainingSettings.of` gives a budget and a recipe that can be carried out."""
    check_fields(run.config.training, TrainingSettings, run.path / CONFIG)
    settings = TrainingSettings.of(run.config)
    recipe = settings.recipe
    budget = [one for one in (settings.epochs, settings.minutes) if one is not None]
    if not (
        len(budget) == 1
        and budget[0] > 0
        and not recipe.out_of_range()
        and all(isinstance(beta, float) for beta in recipe.betas)
    ):
        raise damaged(run.path / CONFIG, "its budget or its recipe is out of range")


def check_checkpoint(run: Run, checkpoint: Checkpoint, model: Model) -> None:
    """Raise unless the best weights and the optimiser's state fit `model`."""
    path = run.path / CHECKPOINT
    if checkpoint.best:
        check_weights(checkpoint.best, model.state_dict(), path)
    if checkpoint.average:
        check_weights(checkpoint.average, averaged(model), path)
    if checkpoint.optimizer:
        layout = Optimizer(model, TrainingSettings.of(run.config).recipe).layout()
        # A parameter that has had no gradient has no state.
        numbers = {name.partition("/")[0] for name in checkpoint.optimizer}
        wanted = {name: like for name, like in layout.items() if name.partition("/")[0] in numbers}
        check_weights(checkpoint.optimizer, wanted, path)
