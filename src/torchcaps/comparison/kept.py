"""Where `compare` keeps finished trainings, and when one may stand in for another."""

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import torch

from torchcaps.comparison.runner import digest
from torchcaps.data import Split
from torchcaps.errors import warn
from torchcaps.inference.device import choose_device
from torchcaps.models import Model
from torchcaps.models.user import is_built_in
from torchcaps.report.machine import machine
from torchcaps.training import TrainOptions
from torchcaps.training.plan import Plan
from torchcaps.user_folders import state_folder

_PACKAGE = Path(__file__).parents[1]


@contextmanager
def results_folder() -> Iterator[Path]:
    """In the user's state folder, if that can be written."""
    folder = state_folder() / "comparisons"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        yield folder
        return
    warn(f"Cannot write to {folder}, so an interrupted comparison will have to start again.")
    with TemporaryDirectory(prefix="torchcaps-") as temporary:
        yield Path(temporary)


def identity(plan: Plan, options: TrainOptions, *, timed: bool) -> str:
    """Covers the data, the network, the recipe, the code and, if `timed`, the machine."""
    device = choose_device(options.device).type
    return digest(
        replace(plan.config, seed=0).checksum,
        [_own_code(), torch.__version__, _users_code(plan.fitted.model.model_class)],
        [device, options.devices, options.precision, timed and machine()],
    )


def split_identity(split: Split) -> list[str]:
    return [hashlib.sha256(indices.tobytes()).hexdigest() for indices in split.values()]


@cache
def _own_code() -> str:
    return _of_files(_PACKAGE.rglob("*.py"))


def _users_code(model: type[Model]) -> str | None:
    """Its module, and all others that are imported but not installed."""
    if is_built_in(model):
        return None
    if not (own := getattr(sys.modules.get(model.__module__), "__file__", None)):
        return _once(model)
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    skipped = (*libraries, str(_PACKAGE))
    files = {getattr(one, "__dict__", {}).get("__file__") for one in list(sys.modules.values())}
    local = {file for file in files if isinstance(file, str) and not file.startswith(skipped)}
    return _of_files(filter(Path.is_file, map(Path, {own, *local})))


@cache
def _once(model: type[Model]) -> str:
    """A notebook's code cannot be read, so its results last only as long as the class."""
    return uuid4().hex


def _of_files(files: Iterable[Path]) -> str:
    return digest(sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files))
