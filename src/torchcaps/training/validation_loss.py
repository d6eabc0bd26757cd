"""The loss that training minimises, on the validation examples."""

import math

import numpy as np
import torch

from torchcaps.errors import logger
from torchcaps.inference.scoring import FEW_INPUTS, evaluating
from torchcaps.models import Model
from torchcaps.models.user import is_built_in
from torchcaps.training.plan import Plan
from torchcaps.training.process import seed_step

_MOST_EXAMPLES = 1000


def validation_loss(plan: Plan, model: Model, progress: float) -> dict[str, float]:
    """The history's `val_loss`, if there is one. Each epoch has the same examples and patches."""
    held, device = plan.split["validation"], next(model.parameters()).device
    if not len(held):
        return {}
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(held)[:_MOST_EXAMPLES])
    seed_step(plan.config.seed, 0, device)
    total = torch.zeros((), device=device)
    try:
        with evaluating(model, "scores", few=len(rows) <= FEW_INPUTS and not plan.store.costly):
            for positions in plan.store.arrange(rows, plan.settings.recipe.batch_size):
                inputs = plan.store.training_batch(rows[positions], rng).to(device)
                targets = plan.task.step_targets(plan.dataset.targets[rows[positions]])
                loss = plan.task.loss(model, inputs, torch.from_numpy(targets).to(device), progress)
                total += len(positions) * loss
    except Exception as error:  # A user's loss may need gradients, or what only training returns.
        if is_built_in(type(model)):
            raise
        logger.debug("No validation loss: %s", error)
        return {}
    mean = total.item() / len(rows)
    return {"val_loss": mean} if math.isfinite(mean) else {}
