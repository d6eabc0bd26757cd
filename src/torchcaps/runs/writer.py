"""Writing a run folder so that it is whole whenever the process dies.

A file is written in a scratch folder, flushed to disk and renamed into place. A new run has
several files, so they are first gathered in a folder of their own. Renaming that folder is the
moment at which the new run replaces an old one; whoever next holds the lock completes the move.
"""

import csv
import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from filelock import FileLock, Timeout

from torchcaps import staging
from torchcaps.data import Split
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, offered, option, reporting, warn
from torchcaps.runs.checkpoint import Checkpoint
from torchcaps.runs.config import FORMAT, RunConfig
from torchcaps.runs.files import check_plain, read_file
from torchcaps.runs.findings import Findings
from torchcaps.runs.folder import (
    CARD,
    CHECKPOINT,
    CONFIG,
    FAMILIARITY,
    FINDINGS,
    HISTORY,
    MODEL,
    PAGE,
    SPLIT,
    Run,
)
from torchcaps.runs.tensors import is_ours, write_tensors
from torchcaps.staging import flush

_LOCK = ".torchcaps-lock"
_SCRATCH = ".torchcaps-scratch"
_INCOMING = ".torchcaps-incoming"
_OWN = {_LOCK: stat.S_ISREG, _SCRATCH: stat.S_ISDIR, _INCOMING: stat.S_ISDIR}
_CHANGING = (MODEL, CHECKPOINT, HISTORY, FINDINGS, FAMILIARITY)


class RunWriter:
    """The only writer of a run folder, for the length of a `with` block.

    A folder that does not exist is not made before `start`, so a mistake leaves nothing behind.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path, option("out"))
        self._lock = FileLock(self.path / _LOCK, blocking=False)

    def __enter__(self) -> Self:
        if self.path.exists():
            self._acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._lock.is_locked:
            shutil.rmtree(self.path / _SCRATCH, ignore_errors=True)
            self._lock.release()

    def holds_run(self) -> bool:
        """Whether torchcaps has written a run here, even one that is now damaged."""
        with suppress(TorchcapsError):
            if f'"{FORMAT}"'.encode() in read_file(self.path / CONFIG):
                return True
        return is_ours(self.path / SPLIT) or is_ours(self.path / CHECKPOINT)

    def check_vacant(self, *, overwrite: bool, files: Sequence[str] = ()) -> None:
        """Refuse to replace a run unasked, and other people's files at all."""
        for name in (CONFIG, SPLIT, *_CHANGING, *files, *(_listed_files(self.path) or ())):
            check_plain(self.path / name)
        if self.holds_run():
            if not overwrite:
                resume = f"Continue it with {option('resume', True)}, replace"
                raise TorchcapsError(
                    f"{self.path} already holds a run. "
                    f"{resume if offered('resume') else 'Replace'} it with "
                    f"{option('overwrite', True)}, or choose another {option('out')}."
                )
            # A damaged config no longer lists its files; `files` are then taken to be among them.
            listed = _listed_files(self.path)
            names = [name for name in files if listed is not None and name not in listed]
        else:
            names = [CONFIG, SPLIT, *_CHANGING, *files]
        if foreign := [name for name in names if (self.path / name).exists()]:
            raise TorchcapsError(
                f"{self.path} holds {', '.join(foreign)}, which no torchcaps run wrote and which "
                f"would be lost. Choose another {option('out')}."
            )

    def start(
        self,
        config: RunConfig,
        split: Split,
        files: Mapping[str, bytes],
        *,
        overwrite: bool,
        findings: Findings | None = None,
    ) -> None:
        """Begin a new run, in place of an old one if `overwrite`."""
        if not self._lock.is_locked:
            self._acquire()
        self.check_vacant(overwrite=overwrite, files=list(files))
        with self._writing():
            scratch = self._scratch()
            indices = {name: torch.tensor(members) for name, members in split.items()}
            write_tensors(scratch / SPLIT, indices, config, {})
            if findings:
                files = {**files, FINDINGS: findings.to_json(config.checksum)}
            for name, content in {**files, CONFIG: config.to_json()}.items():
                (scratch / name).write_bytes(content)
            for file in scratch.iterdir():
                flush(file)
            scratch.rename(self.path / _INCOMING)
            self._move_in()

    def save(self, config: RunConfig, checkpoint: Checkpoint) -> None:
        """Replace the checkpoint."""
        tensors, notes = checkpoint.flatten()
        with self._replacing(CHECKPOINT) as path:
            write_tensors(path, tensors, config, notes)

    def save_familiarity(self, config: RunConfig, tensors: Mapping[str, torch.Tensor]) -> None:
        with self._replacing(FAMILIARITY) as path:
            write_tensors(path, tensors, config, {})

    def record_baseline(
        self, name: str, figures: Mapping[str, float], own: Mapping[str, float]
    ) -> None:
        """Add to the findings a baseline's figures on the test split, and the run's `own`."""
        run = Run(self.path)
        earlier = Findings.of_run(run) or Findings()
        found = replace(earlier, baseline=name, baseline_figures={**figures}, figures={**own})
        with self._replacing(FINDINGS) as path:
            path.write_bytes(found.to_json(run.config.checksum))

    def publish(self, config: RunConfig, checkpoint: Checkpoint, *, weights: bool = True) -> None:
        """Replace the files that derive from a saved checkpoint."""
        state = checkpoint.state
        if state.history:
            try:
                with self._replacing(HISTORY) as path:
                    _write_history(path, state.history)
            except TorchcapsError as error:
                if not isinstance(error.__cause__, PermissionError):
                    raise
                warn(
                    f"Cannot update {self.path / HISTORY}; close it in other programs. The next "
                    f"checkpoint writes it again, and so does {option('resume', True)}."
                )
        if weights:
            with self._replacing(MODEL) as path:
                notes = {
                    "epoch": state.best_epoch,
                    "finished": state.finished,
                    "thresholds": state.thresholds,
                    "calibration": state.calibration,
                }
                write_tensors(path, checkpoint.best or checkpoint.weights, config, notes)

    def _acquire(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise TorchcapsError(f"{self.path} is a file. {option('out')} must be a folder.")
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)
            # In a stranger's folder, links by these names would carry our writing elsewhere.
            for name, is_due in _OWN.items():
                own = self.path / name
                with suppress(FileNotFoundError):
                    if own.is_symlink() or not is_due(own.stat().st_mode):
                        own.unlink()
            try:
                self._lock.acquire()
            except Timeout:
                raise TorchcapsError(
                    f"Another process is training in {self.path}. Wait for it, or choose another "
                    f"{option('out')}."
                ) from None
            try:
                with suppress(FileNotFoundError):
                    shutil.rmtree(self.path / _SCRATCH)
                if (self.path / _INCOMING).is_dir():
                    self._move_in()
            except BaseException:  # `__exit__` does not follow an `__enter__` that failed.
                self._lock.release()
                raise

    def _move_in(self) -> None:
        """Complete `start`. Safe to repeat, because the split moves first and the config last."""
        incoming = self.path / _INCOMING
        if check_plain(incoming / CONFIG) is not None:
            if check_plain(incoming / SPLIT) is not None:
                stale = (_listed_files(self.path) or set()) - (_listed_files(incoming) or set())
                for name in (*_CHANGING, *stale):
                    (self.path / name).unlink(missing_ok=True)
                _remove_ours(self.path / PAGE, "explain")
                _remove_ours(self.path / CARD, "save")
            order = {SPLIT: -1, CONFIG: 1}
            for file in sorted(incoming.iterdir(), key=lambda file: order.get(file.name, 0)):
                file.replace(self.path / file.name)
        incoming.rmdir()

    def _scratch(self) -> Path:
        (self.path / _SCRATCH).mkdir(exist_ok=True)
        return self.path / _SCRATCH

    @contextmanager
    def _replacing(self, name: str) -> Iterator[Path]:
        with self._writing():
            partial = self._scratch() / name
            yield partial
            flush(partial)
            partial.replace(self.path / name)

    def _writing(self) -> AbstractContextManager[None]:
        resume = f"; {option('resume', True)} goes on with a run that has begun"
        return reporting(
            f"Cannot write to {self.path}",
            "What was saved before is whole. Free some space or mend the permissions, and repeat "
            f"the command{resume if offered('resume') else ''}.",
        )


def _listed_files(folder: Path) -> set[str] | None:
    try:
        return set(Run(folder).config.files)
    except TorchcapsError:
        return None


def _remove_ours(path: Path, command: str) -> None:
    """The old run's page or card would pass for the new run's. A file of the user's own stays."""
    if not path.is_symlink() and path.is_file() and staging.is_ours(path, command):
        path.unlink()


def _write_history(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    # Fixed headings and numbers only: nothing from the data, which a spreadsheet might execute.
    with path.open("w", newline="", encoding="utf-8") as file:
        # A run that a later release resumed may have more figures in its later rows.
        writer = csv.DictWriter(file, fieldnames=list({key: None for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)
