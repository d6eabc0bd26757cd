"""The progress bar. Where standard error is no terminal, a line now and then takes its place."""

import sys
from collections import deque
from contextlib import suppress
from time import monotonic

from tqdm import tqdm

from torchcaps.errors import logger
from torchcaps.runs import TrainingState
from torchcaps.training.clock import Clock

_FIRST_LINE_SECONDS = 1.0
_LINE_SECONDS = 20.0
_EPOCH_LINES, _STEP_LINES = 12, 6  # At most, in a whole run.


class Progress:
    """Shows the epoch, the loss, the rate and the time left."""

    def __init__(self, clock: Clock, epochs: int | None, *, shown: bool) -> None:
        self._clock = clock
        self._of_epochs = f"/{epochs}" if epochs else ""
        self._bar = tqdm(
            total=1.0,
            desc="starting",
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            dynamic_ncols=True,
            leave=False,
            miniters=0,
            disable=None if shown else True,
        )
        self._lines = shown and self._bar.disable
        self._next_line = self._next_progress = 0.0
        self._parts_done = 0
        self._recent: deque[tuple[float, int]] = deque(maxlen=200)

    def update(self, state: TrainingState, examples: int) -> None:
        """Note a step of so many examples."""
        now = monotonic()
        first = not self._recent
        self._recent.append((now, examples))
        seconds = now - self._recent[0][0]
        if first:  # It may have compiled kernels, so rates count from its end.
            self._next_line = now + _FIRST_LINE_SECONDS
        if seconds <= 0:
            return
        rate = (sum(count for _, count in self._recent) - self._recent[0][1]) / seconds
        left = self._clock.seconds_left((len(self._recent) - 1) / seconds)
        text = (
            f"epoch {state.epoch + 1}{self._of_epochs}, step {state.step}, "
            f"loss {state.loss_sum / max(1, state.examples):.4f}, {rate:,.0f} examples/s, "
            f"{tqdm.format_interval(left)} left"
        )
        if not self._bar.disable:
            self._bar.set_description_str(text, refresh=False)
            self._bar.update(min(state.progress, 0.9999) - self._bar.n)
        elif self._lines and now >= self._next_line and state.progress >= self._next_progress:
            self._next_line = now + _LINE_SECONDS
            self._next_progress = state.progress + 1 / _STEP_LINES
            with suppress(OSError):  # Its reader may have gone.
                print(f"{state.progress:4.0%} {text}", file=sys.stderr, flush=True)

    def end_epoch(self, state: TrainingState) -> None:
        """Log its figures. Where there is no bar, the command drops the records marked `minor`."""
        row, parts_done = state.history[-1], int(state.progress * _EPOCH_LINES + 1e-9)
        minor = self._lines and parts_done == self._parts_done and state.progress < 1
        if not minor:
            self._parts_done, self._next_progress = parts_done, state.progress + 1 / _STEP_LINES
        figures = [f"{key[4:]} {value:.4f}" for key, value in row.items() if key[:4] == "val_"]
        validation = f"; validation {', '.join(figures)}" if figures else ""
        line = f"epoch {state.epoch}: loss {row['train_loss']:.4f}{validation}"
        logger.info(line, extra={"minor": minor})

    def close(self) -> None:
        self._bar.close()
