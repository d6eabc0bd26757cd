"""`--import`, with which every command learns of a user's own models."""

import sys
from importlib import import_module
from pathlib import Path

import click

from torchcaps.errors import TorchcapsError


def import_modules(names: tuple[str, ...]) -> None:
    for name in names:
        path = Path(name).expanduser()
        folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
        # As under `python -m`. Processes that training starts inherit the path.
        sys.path.insert(0, str(folder.resolve()))
        try:
            imported = import_module(module) if module[:1] not in ("", ".") else None
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # It is there, and fails: its author needs the traceback.
            imported = None
        if imported is None:
            raise TorchcapsError(
                f"--import {name}: there is no such module. Give a .py file, or the name of a "
                "module that is installed or in this folder."
            )
        own = folder / f"{module}.py"
        if own.is_file() and not own.samefile(getattr(imported, "__file__", None) or folder):
            raise TorchcapsError(
                f"--import {name}: another module is called {module} already. Rename {own}."
            )


IMPORT_OPTION = click.Option(
    ["--import", "modules"],
    multiple=True,
    metavar="MODULE",
    help="First import this module or .py file, which registers your own models.",
)


def import_flags() -> list[str]:
    """The running command's `--import` options, for a further command that it suggests."""
    names = click.get_current_context().params["modules"]
    return [word for name in names for word in ("--import", name)]
