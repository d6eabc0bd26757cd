"""The training loop: steps, validation, the choice of the best epoch, and checkpoints."""

import math
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from threading import Event
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError, logger, offered, option
from torchcaps.inference.scoring import apply_model
from torchcaps.models import Model
from torchcaps.runs import Checkpoint, RunWriter, TrainingState
from torchcaps.tasks import Classification, OneLabel, Segmentation, SeveralLabels, Task, calibration
from torchcaps.tasks.messages import warn_if_collapsed
from torchcaps.training.average import Average
from torchcaps.training.clock import Clock
from torchcaps.training.distributed.team import Team
from torchcaps.training.objective import Objective
from torchcaps.training.optimizer import Optimizer, learning_rate
from torchcaps.training.options import Callback
from torchcaps.training.plan import Plan
from torchcaps.training.process import deferred_interrupt, seed_step
from torchcaps.training.progress import Progress
from torchcaps.training.reading import Read, step_inputs
from torchcaps.training.resident import on_device, upload
from torchcaps.training.sampling import epoch_batches
from torchcaps.training.step import Step
from torchcaps.training.stopping import Stall, find_stall
from torchcaps.training.validation_loss import validation_loss

# Well under a minute, as a slow step may pass before the clock is read again.
SAVE_SECONDS = 30.0
# An epoch's end is saved too, unless epochs are so short that saving would exceed this share.
SAVING_SHARE = 0.03
# Reading the loss waits for an accelerator, which then idles until the next step is launched.
_STEPS_UNREAD = 32


class DivergedError(TorchcapsError):
    """Training came to NaN or infinity."""


class Trainer:
    """Carries out a plan, from its start or from a checkpoint.

    Every process of `team` runs one. Only the leader's has a `writer`.

    Attributes:
        state: Where the run stands.
    """

    def __init__(
        self,
        plan: Plan,
        model: Model,
        writer: RunWriter | None,
        checkpoint: Checkpoint | None,
        *,
        started: float | None,
        team: Team,
        objective: Objective,
        precision: torch.dtype,
    ) -> None:
        self.state = checkpoint.state if checkpoint else TrainingState()
        self._plan, self._model, self._writer = plan, model, writer
        self._settings = plan.settings
        self._strata = plan.task.strata(plan.dataset.targets)
        self._device = next(model.parameters()).device
        self._team, self._objective = team, objective
        self._store = on_device(plan.store, self._device)
        self._optimizer = Optimizer(model, self._settings.recipe)
        self._take_step = Step(
            model,
            self._optimizer,
            objective=objective,
            augment=plan.preprocessing.augmentation(self._settings.recipe.augment),
            team=team,
            precision=precision,
            replay=plan.store.has_one_shape(),
        )
        self._unread_loss, self._unread_examples = torch.zeros((), device=self._device), 0
        self._midpoint = 0.0
        self._best: dict[str, Tensor] = {}
        stored = checkpoint.average if checkpoint else {}
        self._average = Average(model, self._settings.recipe.average, stored)
        if checkpoint:
            self._optimizer.restore(checkpoint.optimizer)
            if self.state.best_epoch:
                self._best = checkpoint.best or checkpoint.weights
        epochs = self._settings.epochs
        self._clock = Clock(
            self.state,
            steps=epochs and epochs * len(self._batches()),
            minutes=self._settings.minutes,
            closing_examples=len(plan.split["validation"]) + len(plan.split["test"]),
            started=started,
        )
        self._saved_at = monotonic()
        self._published_epoch = 0
        self._stall: Stall | None = None
        self._hasten_if_stalled()

    def run(self, *, show_progress: bool, callbacks: Sequence[Callback] = ()) -> None:
        """Train until the budget is spent, and leave the best epoch's weights in the model."""
        state = self.state
        self._model.train()
        progress = Progress(self._clock, self._settings.epochs, shown=show_progress)
        with closing(progress), deferred_interrupt() as interrupt:
            while True:
                self._take_steps(progress, interrupt)
                self._end_epoch()
                progress.end_epoch(state)
                cheap = (monotonic() - self._saved_at) * SAVING_SHARE >= self._clock.saving_seconds
                (cheap,) = self._synchronise(cheap)
                if state.progress >= 1:
                    break
                self._hasten_if_stalled()
                if cheap:
                    self._save()
                try:
                    self._report_epoch(callbacks)
                except BaseException:  # A callback may raise in order to stop.
                    self._save()
                    raise
            self._model.load_state_dict(self._best)
            self._model.zero_grad()
            try:
                if self._settings.recipe.last_fit and len(self._plan.split["validation"]):
                    logger.info("Solving for the linear part again, with the validation examples.")
                    self._plan.fit_directly(self._model, last=True)
                    self._best = self._snapshot()
                state.figures = self._final_figures()
            finally:  # The weights are worth keeping even if testing them fails.
                state.finished = True
                self._save()
        self._report_epoch(callbacks)

    def _take_steps(self, progress: Progress, interrupt: Event) -> None:
        """To the end of the epoch, or of the budget."""
        state, seed = self.state, self._plan.config.seed
        left = self._batches()[state.batch :]
        with closing(step_inputs(self._store, left, seed=seed, first_step=state.step)) as steps:
            for indices, read in steps:
                interrupted, due = self._synchronise(
                    interrupt.is_set(), monotonic() - self._saved_at >= SAVE_SECONDS
                )
                if state.progress >= 1:
                    break
                if interrupted or due:
                    self._save()
                if interrupted:
                    resume = option("resume", True)
                    logger.info(f"Saved at step {state.step}; {resume} goes on from there.")
                    raise KeyboardInterrupt
                self._step(indices, read)
                progress.update(state, len(indices))

    def _hasten_if_stalled(self) -> None:
        epochs = self._settings.epochs
        if self._stall or not (self._settings.stops_early and epochs):
            return
        if stall := find_stall(self.state.history, self._plan.criterion, epochs):
            self._stall, steps = stall, len(self._batches())
            self._clock.hasten(stall.noticed * steps, stall.last * steps)
            logger.info(
                f"Learning has stopped, so the rate now falls to zero by epoch {stall.last}. "
                f"{option('epochs', epochs)} would train to the end."
            )

    def _report_epoch(self, callbacks: Sequence[Callback]) -> None:
        for callback in callbacks:
            callback(dict(self.state.history[-1]))

    def _batches(self) -> list[np.ndarray]:
        return epoch_batches(
            self._plan.store,
            self._plan.split["train"].repeat(self._plan.store.visits),
            self._strata,
            batch_size=self._settings.recipe.batch_size,
            balance=self._settings.balance,
            seed=self._plan.config.seed,
            epoch=self.state.epoch,
        )

    def _synchronise(self, *flags: bool) -> list[bool]:
        """Whether each flag is set in any process. All then go by the leader's clock."""
        clock = [self.state.progress, self._clock.midpoint()] if self._team.leads else [0, 0]
        self.state.progress, self._midpoint, *votes = self._team.total([*clock, *flags])
        return [count > 0 for count in votes]

    def _step(self, indices: np.ndarray, read: Read) -> None:
        state = self.state
        if state.step == 0 and self._model.fits_directly:
            began = monotonic()
            self._plan.fit_directly(self._model)
            if self._settings.recipe.last_fit:
                self._clock.last_fit_seconds = monotonic() - began
        seed_step(self._plan.config.seed, state.step + 1, self._device)
        inputs = upload(read(), self._device)
        targets = self._plan.task.step_targets(self._plan.dataset.targets[indices])
        target = upload(torch.from_numpy(targets), self._device)
        state.lr = learning_rate(self._settings.recipe, state.step, self._midpoint)
        frozen = state.epoch < self._settings.recipe.frozen_epochs < (self._settings.epochs or 0)
        self._optimizer.set_rate(state.lr, frozen=frozen)
        self._unread_loss.add_(self._take_step(inputs, target, self._midpoint), alpha=len(indices))
        self._unread_examples += len(indices)
        self._average.add(state.progress, 2 * self._midpoint - state.progress)
        if self._device.type == "cpu" or state.batch % _STEPS_UNREAD == 0:
            self._read_loss()
        state.step += 1
        state.batch += 1
        self._clock.advance(len(indices))

    def _read_loss(self) -> None:
        if not self._unread_examples:
            return
        own = [self._unread_loss.item(), *self._objective.take_counts()]
        loss, right, judged = self._team.total(own)
        if not math.isfinite(loss):
            raise self._diverged("loss")
        self.state.loss_sum += loss
        self.state.right += round(right)
        self.state.judged += round(judged)
        self.state.examples += self._unread_examples
        self._unread_loss.zero_()
        self._unread_examples = 0

    def _score(self, indices: np.ndarray) -> Tensor:
        apply = partial(apply_model, self._model, self._store)
        return self._team.score(apply, indices, self._plan.task.score_width)

    def _end_epoch(self) -> None:
        state = self.state
        self._read_loss()
        if self._average.tensors:
            self._synchronise()
            if state.progress >= 1:
                self._average.apply()
        # Each has kept batch statistics of its own.
        self._team.copy_from_leader(self._model.buffers())
        figures, task, scores = self._validate()
        loss = state.loss_sum / state.examples
        further = validation_loss(self._plan, self._model, state.progress)
        if state.judged:
            further = {"train_accuracy": state.right / state.judged, **further}
        state.epoch += 1
        state.right = state.judged = 0
        state.batch, state.examples, state.loss_sum = 0, 0, 0.0
        state.history.append(
            {
                "epoch": state.epoch,
                "step": state.step,
                "seconds": round(self._clock.elapsed(), 2),
                "lr": state.lr,
                "train_loss": loss,
                **{f"val_{name}": value for name, value in figures.items()},
                **further,
                **self._objective.figures(self._model, self._plan.preprocessing),
            }
        )
        # Ties go to the later epoch, and so does everything when there is no validation.
        merits = [row.get(f"val_{self._plan.criterion}", 0) for row in state.history]
        recipe, luck = self._settings.recipe, self._luck(max(merits))
        held = recipe.prefer_first and figures and merits[1:] and merits[-1] < merits[0] + luck
        if not held and merits[-1] >= max(merits) - luck * recipe.prefer_last:
            state.best_epoch, self._best = state.epoch, self._snapshot()
            state.thresholds = task.thresholds
            state.calibration = self._calibrate(scores)

    def _luck(self, merit: float) -> float:
        """How far validation may flatter an epoch: two standard errors."""
        examples = len(self._plan.split["validation"]) + 4  # Agresti and Coull's, never 0 wide.
        share = (min(max(merit, 0), 1) * (examples - 4) + 2) / examples
        return 2 * math.sqrt(share * (1 - share) / examples)

    def _validate(self) -> tuple[dict[str, float], Task, Tensor | None]:
        """The validation figures, the task as tuned on them, and the scores."""
        indices, task = self._plan.split["validation"], self._plan.task
        if not len(indices):
            return {}, task, None
        began = monotonic()
        expected = len(indices) * (self._clock.scoring_seconds or 0)
        if self._synchronise(began + expected - self._saved_at > SAVE_SECONDS)[0]:
            self._save()
            began = monotonic()
        scores = self._score(indices)
        self._clock.scoring_seconds = (monotonic() - began) / len(indices)
        if not scores.isfinite().all():
            raise self._diverged("scores")
        targets = self._plan.dataset.targets[indices]
        if isinstance(task, OneLabel):
            trained = self._plan.dataset.targets[self._plan.split["train"]]
            scores = task.serve_rare_classes(self._model, scores, targets, trained)
        elif isinstance(task, SeveralLabels):
            task = task.tuned(scores.numpy(), targets, self._settings.balance)
        elif isinstance(task, Segmentation):
            task = task.with_calibration(self._calibrate(scores))
        return task.summarise(scores.numpy(), targets), task, scores

    def _final_figures(self) -> dict[str, dict[str, float]]:
        """Those of the kept epoch, by split."""
        plan, split, state = self._plan, self._plan.split, self.state
        task = plan.task.with_thresholds(state.thresholds).with_calibration(state.calibration)
        figures = {}
        if len(split["validation"]):
            row = state.history[state.best_epoch - 1]
            kept = {name: row[f"val_{name}"] for name in task.figures if f"val_{name}" in row}
            figures["validation"] = {"examples": len(split["validation"]), **kept}
        # Without a test split, some training examples still show whether the model has collapsed.
        tested = len(split["test"]) > 0
        indices = split["test"] if tested else split["train"][:: len(split["train"]) // 500 + 1]
        scores, targets = self._score(indices).numpy(), plan.dataset.targets[indices]
        warn_if_collapsed(task, scores, targets, plan.settings.balance)
        if tested:
            figures["test"] = {"examples": len(indices), **task.summarise(scores, targets)}
        return figures

    def _calibrate(self, scores: Tensor | None) -> dict[str, Any] | None:
        if scores is not None and isinstance(self._plan.task, Segmentation):
            return self._plan.task.fit_calibration(scores.numpy())
        if scores is None or not isinstance(self._plan.task, Classification):
            return None
        targets = self._plan.dataset.targets[self._plan.split["validation"]]
        return calibration.fit(self._model, scores, targets)

    def _snapshot(self) -> dict[str, Tensor]:
        """A copy of the model's state, which is never allowed to hold NaN."""
        state = self._model.state_dict()
        sums = [tensor.sum(dtype=torch.float32) for tensor in state.values()]
        if not torch.stack(sums).isfinite().all():
            raise self._diverged("weights")
        return {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}

    def _save(self) -> None:
        self._read_loss()
        state, began = self.state, monotonic()
        if self._writer is None:
            self._saved_at = began
            return
        state.seconds = self._clock.elapsed()
        if state.finished:
            checkpoint = Checkpoint(state=state, weights=self._best)
        else:
            at_best = bool(self._best) and state.best_epoch == state.epoch and state.batch == 0
            checkpoint = Checkpoint(
                state=state,
                weights=self._best if at_best else self._snapshot(),
                best={} if at_best else self._best,
                optimizer=self._optimizer.tensors(),
                average=self._average.tensors,
            )
        self._writer.save(self._plan.config, checkpoint)
        changed = state.finished or not 0 < state.best_epoch == self._published_epoch
        self._writer.publish(self._plan.config, checkpoint, weights=changed)
        self._published_epoch = state.best_epoch
        self._saved_at = monotonic()
        self._clock.saving_seconds = self._saved_at - began

    def _diverged(self, what: str) -> DivergedError:
        again = "Train again with"
        if offered("resume"):
            again = (
                "Nothing was saved since the last good checkpoint, if there is one. "
                f"{again} {option('overwrite', True)} and"
            )
        return DivergedError(
            f"The {what} turned NaN or infinite after {self.state.step} steps. "
            f"{again} a {option('lr')} below {self._settings.recipe.lr:g}."
        )
