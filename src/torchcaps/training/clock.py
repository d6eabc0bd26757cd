"""How far a run has come, counted in steps or by the clock."""

from collections import deque
from statistics import median
from time import monotonic

from torchcaps.runs import TrainingState

# Saving the result and leaving Python, beside the measured cost of checkpoints.
_CLOSING_SECONDS = 1.5
# Until a validation has been timed: a forward pass costs about this share of a training step.
_FORWARD_SHARE = 0.4


class Clock:
    """Keeps `state.progress` and `state.seconds` up to date.

    Args:
        steps: The length of the run, or None to go by `minutes`.
        minutes: The time for the whole run, over all sittings.
        closing_examples: How many examples are still to be scored after the last step.
        started: When this sitting began, by `time.monotonic`. None: when its first step ends.

    Attributes:
        scoring_seconds: The time to score an example, once it has been measured.
        saving_seconds: The time that the last checkpoint took.
        last_fit_seconds: The time to keep for a recipe's `last_fit`.
    """

    def __init__(
        self,
        state: TrainingState,
        *,
        steps: int | None,
        minutes: float | None,
        closing_examples: int,
        started: float | None,
    ) -> None:
        self._waiting = started is None
        started = monotonic() if started is None else started
        self.scoring_seconds: float | None = None
        self.saving_seconds = self.last_fit_seconds = 0.0
        self._state = state
        self._steps = steps
        self._hastened = 0, 0.0  # The step from which progress is even, and the progress there.
        self._origin = started - state.seconds
        self._deadline = self._origin + 60 * (minutes or 0)
        self._closing_examples = closing_examples
        self._first_step_end: float | None = None
        self._last_step_end = started
        self._example_seconds: deque[float] = deque(maxlen=9)
        self._stride = 1 / steps if steps else 1e-3

    def elapsed(self) -> float:
        return monotonic() - self._origin

    def hasten(self, since: int, end: int) -> None:
        """Spread what was left of the schedule at the step `since` over the steps up to `end`."""
        self._hastened, self._steps = (since, self._progress_at(since)), end

    def _progress_at(self, step: float) -> float:
        assert self._steps
        since, before = self._hastened
        share = (step - since) / (self._steps - since)
        return share + before * (1 - share)

    def midpoint(self) -> float:
        """Progress halfway through the next step, so that no step has a rate of zero."""
        if self._steps:
            return self._progress_at(self._state.step + 0.5)
        return self._state.progress + min(self._stride, 1 - self._state.progress) / 2

    def advance(self, examples: int) -> None:
        """Account for a step that `state.step` already counts."""
        state, now = self._state, monotonic()
        previous, self._last_step_end = self._last_step_end, now
        if self._waiting:
            self._waiting = False
            self._origin += now - previous
            self._deadline += now - previous
        state.seconds = now - self._origin
        if self._steps:
            state.progress = self._progress_at(state.step)
        elif self._first_step_end is None:
            # Loading and compiling use up time, but must not use up the warm-up.
            self._first_step_end = now
            if now >= self._deadline:
                state.progress = 1.0
        else:
            self._example_seconds.append((now - previous) / examples)
            # However slow the closing work, training gets half of the time.
            reserve = min(self._closing_seconds(), (self._deadline - self._first_step_end) / 2)
            end = self._deadline - reserve
            if now >= end:
                state.progress = 1.0
            else:
                # What is left of the schedule is spread over what is left of the time.
                self._stride = (1 - state.progress) * (now - previous) / (end - previous)
                state.progress += self._stride

    def seconds_left(self, steps_per_second: float) -> float:
        if self._steps:
            return (self._steps - self._state.step) / steps_per_second
        return max(0.0, self._deadline - monotonic())

    def _closing_seconds(self) -> float:
        per_example = self.scoring_seconds or _FORWARD_SHARE * median(self._example_seconds)
        scoring = per_example * self._closing_examples
        return scoring + self.last_fit_seconds + self.saving_seconds + _CLOSING_SECONDS
