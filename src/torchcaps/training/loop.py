"""The training loop: steps, validation, the choice of the best epoch, and checkpoints."""

import logging
import math
from contextlib import closing
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.inference import metrics, thresholds
from torchcaps.inference.scoring import apply_model
from torchcaps.models import Model
from torchcaps.runs import Checkpoint, RunWriter, TrainingState
from torchcaps.training.budget import Budget
from torchcaps.training.figures import final_figures
from torchcaps.training.optimizer import (
    learning_rate,
    make_optimizer,
    optimizer_tensors,
    restore_optimizer,
)
from torchcaps.training.plan import Plan, Settings
from torchcaps.training.process import deferred_interrupt, seed_step
from torchcaps.training.progress import Progress
from torchcaps.training.sampling import epoch_batches

logger = logging.getLogger("torchcaps")

# Well under a minute, as a slow step may pass before the clock is read again.
SAVE_SECONDS = 30.0
# An epoch's end is saved too, unless epochs are so short that saving would exceed this share.
SAVING_SHARE = 0.03


class Trainer:
    """Carries out a plan, from its start or from a checkpoint.

    Attributes:
        state: Where the run stands.
    """

    def __init__(
        self,
        plan: Plan,
        model: Model,
        writer: RunWriter,
        checkpoint: Checkpoint | None,
        *,
        started: float,
    ) -> None:
        self.state = checkpoint.state if checkpoint else TrainingState()
        self._plan, self._model, self._writer = plan, model, writer
        self._settings = Settings.of(plan.config)
        self._device = next(model.parameters()).device
        self._augment = plan.preprocessing.augmentation(self._settings.recipe.augment)
        self._optimizer = make_optimizer(model, self._settings.recipe)
        self._best: dict[str, Tensor] = {}
        if checkpoint:
            restore_optimizer(self._optimizer, checkpoint.optimizer)
            if self.state.best_epoch:
                self._best = checkpoint.best or checkpoint.weights
        epochs = self._settings.epochs
        self._budget = Budget(
            self.state,
            steps=epochs and epochs * len(self._batches()),
            minutes=self._settings.minutes,
            closing_examples=len(plan.split["validation"]) + len(plan.split["test"]),
            started=started,
        )
        self._saved_at = monotonic()
        self._published_epoch = 0

    def run(self, *, show_progress: bool) -> None:
        """Train until the budget is spent, and leave the best epoch's weights in the model."""
        state = self.state
        self._model.train()
        progress = Progress(self._budget, self._settings.epochs, shown=show_progress)
        with closing(progress), deferred_interrupt() as interrupt:
            while True:
                for indices in self._batches()[state.batch :]:
                    if state.progress >= 1:
                        break
                    if interrupt.is_set():
                        self._save()
                        logger.info("Saved at step %d; --resume goes on from there.", state.step)
                        raise KeyboardInterrupt
                    if monotonic() - self._saved_at >= SAVE_SECONDS:
                        self._save()
                    self._step(indices)
                    progress.update(state, len(indices))
                self._end_epoch()
                if state.progress >= 1:
                    break
                if (monotonic() - self._saved_at) * SAVING_SHARE >= self._budget.saving_seconds:
                    self._save()
            self._model.load_state_dict(self._best)
            self._model.zero_grad()
            try:
                state.figures = final_figures(self._plan, self._model, state)
            finally:  # The weights are worth keeping even if testing them fails.
                state.finished = True
                self._save()

    def _batches(self) -> list[np.ndarray]:
        return epoch_batches(
            self._plan.store,
            self._plan.split["train"],
            self._plan.dataset.targets,
            batch_size=self._settings.recipe.batch_size,
            balance=self._settings.balance,
            seed=self._plan.config.seed,
            epoch=self.state.epoch,
        )

    def _step(self, indices: np.ndarray) -> None:
        state, progress = self.state, self._budget.midpoint()
        generator = seed_step(self._plan.config.seed, state.step + 1, self._device)
        inputs = self._plan.store.batch(indices).to(self._device)
        target = torch.from_numpy(self._plan.dataset.targets[indices]).to(self._device)
        if self._augment:
            inputs = self._augment(inputs, generator)
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate(self._settings.recipe, state.step, progress)

        self._optimizer.zero_grad()
        loss = self._model.loss(self._model(inputs, target), inputs, target, progress)
        value = loss.item()
        if not math.isfinite(value):
            raise self._diverged("loss")
        loss.backward()
        self._optimizer.step()

        state.step += 1
        state.batch += 1
        state.examples += len(indices)
        state.loss_sum += value * len(indices)
        self._budget.advance(len(indices))

    def _end_epoch(self) -> None:
        state = self.state
        figures, tuned = self._validate()
        loss = state.loss_sum / state.examples
        state.epoch += 1
        state.batch, state.examples, state.loss_sum = 0, 0, 0.0
        state.history.append(
            {
                "epoch": state.epoch,
                "step": state.step,
                "seconds": round(self._budget.elapsed(), 2),
                "lr": self._optimizer.param_groups[0]["lr"],
                "train_loss": loss,
                **{f"val_{name}": value for name, value in figures.items()},
            }
        )
        # Ties go to the later epoch, and so does everything when there is no validation.
        criterion = self._settings.criterion(self._plan.config.multi_label)
        merits = [row.get(f"val_{criterion}", 0) for row in state.history]
        if merits[-1] >= max(merits):
            state.best_epoch, self._best = state.epoch, self._snapshot()
            state.thresholds = None if tuned is None else tuned.tolist()
        shown = ", ".join(f"{name} {value:.4f}" for name, value in figures.items())
        logger.info("epoch %d: loss %.4f%s", state.epoch, loss, shown and f"; validation {shown}")

    def _validate(self) -> tuple[dict[str, float], np.ndarray | None]:
        """The validation figures and, with several labels, the thresholds tuned for them."""
        indices, config = self._plan.split["validation"], self._plan.config
        tuned = np.full(len(config.labels), thresholds.DEFAULT) if config.multi_label else None
        if not len(indices):
            return {}, tuned
        began = monotonic()
        expected = len(indices) * (self._budget.scoring_seconds or 0)
        if began + expected - self._saved_at > SAVE_SECONDS:
            self._save()
            began = monotonic()
        scores = apply_model(self._model, self._plan.store, indices)
        self._budget.scoring_seconds = (monotonic() - began) / len(indices)
        if not scores.isfinite().all():
            raise self._diverged("scores")
        targets = self._plan.dataset.targets[indices]
        if config.multi_label:
            tuned = thresholds.tune(scores.numpy(), targets, macro=self._settings.balance)
        return metrics.summarise(scores.numpy(), targets, tuned), tuned

    def _snapshot(self) -> dict[str, Tensor]:
        """A copy of the model's state, which is never allowed to hold NaN."""
        state = self._model.state_dict()
        if not all(tensor.sum().isfinite() for tensor in state.values()):
            raise self._diverged("weights")
        return {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}

    def _save(self) -> None:
        state, began = self.state, monotonic()
        state.seconds = self._budget.elapsed()
        if state.finished:
            checkpoint = Checkpoint(state=state, weights=self._best)
        else:
            at_best = bool(self._best) and state.best_epoch == state.epoch and state.batch == 0
            checkpoint = Checkpoint(
                state=state,
                weights=self._best if at_best else self._snapshot(),
                best={} if at_best else self._best,
                optimizer=optimizer_tensors(self._optimizer),
            )
        self._writer.save(self._plan.config, checkpoint)
        changed = state.finished or not 0 < state.best_epoch == self._published_epoch
        self._writer.publish(self._plan.config, checkpoint, weights=changed)
        self._published_epoch = state.best_epoch
        self._saved_at = monotonic()
        self._budget.saving_seconds = self._saved_at - began

    def _diverged(self, what: str) -> TorchcapsError:
        return TorchcapsError(
            f"The {what} turned NaN or infinite after {self.state.step} steps. Nothing was saved "
            f"since the last good checkpoint in {self._writer.path}, if there is one. Train again "
            f"with --overwrite and a --lr below {self._settings.recipe.lr:g}."
        )
