"""Write tests/public_names.txt, the interface that every later release must keep.

    python scripts/list_public_names.py

Run it for a release. It refuses to write a list that breaks the one before.
"""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import fields
from enum import Enum
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

import torchcaps
from torchcaps.cli import main as command_line
from torchcaps.data import DataOptions, Dataset, read_dataset
from torchcaps.inference.classifier import Prediction
from torchcaps.models import Model, model_class
from torchcaps.models.base import Output, Trace
from torchcaps.training import TrainOptions

LIST = Path(__file__).parents[1] / "tests" / "public_names.txt"
RUN = LIST.parent / "runs" / "format_v1" / "text-cnn"
MODULES = ("", ".nn", ".functional", ".explain", ".sklearn")
REQUIRED = "required"
_HEADING = "# Written by scripts/list_public_names.py. Each line: a name, and what holds of it.\n"
_BETWEEN = " | "

Interface = dict[str, list[str]]
"""What holds of each name. A parameter's name is `owner(parameter)`."""
_Entries = Iterator[tuple[str, list[str]]]


def current() -> Interface:
    """The interface of the installed package."""
    return dict(sorted([*_library(), *_models(), *_train_options(), *_commands()]))


def breaches(promised: Interface, present: Interface) -> list[str]:
    """How `present` would break a program that was written against `promised`."""
    found = []
    for name, facts in promised.items():
        if name not in present:
            found.append(f"{name} is gone")
        elif lost := [fact for fact in facts if fact not in (*present[name], REQUIRED)]:
            found.append(f"{name} has lost: {', '.join(lost)}")
    for name, facts in present.items():
        demanded = REQUIRED in facts and REQUIRED not in promised.get(name, ())
        if demanded and name.rpartition("(")[0] in promised:
            found.append(f"{name} is newly required")
    return found


def read(path: Path) -> Interface:
    lines = (line.split(_BETWEEN) for line in path.read_text("utf-8").splitlines()[1:])
    return {name: facts for name, *facts in lines}


def write(path: Path, interface: Interface) -> None:
    lines = (_BETWEEN.join([name, *facts]) + "\n" for name, facts in interface.items())
    path.write_text(_HEADING + "".join(lines), "utf-8", newline="\n")


def describe(name: str, value: Any) -> _Entries:
    """A function with its parameters, or a class with those of its public methods too."""
    yield name, []
    if not callable(value) or (isinstance(value, type) and issubclass(value, BaseException)):
        return
    if value is not torchcaps.Classifier:  # Users get one from `load` or `train`.
        yield from _parameters(name, value)
    ours = [one for one in getattr(value, "__mro__", ()) if one.__module__.startswith("torchcaps")]
    for member in {key for one in ours for key in vars(one) if not key.startswith("_")}:
        method = getattr(value, member)
        # Scikit-learn adds methods of its own to an estimator's class.
        if inspect.isroutine(method) and method.__module__.startswith("torchcaps"):
            yield from describe(f"{name}.{member}", method)
        elif isinstance(method, property | cached_property):
            yield f"{name}.{member}", []


def _parameters(owner: str, function: Any) -> _Entries:
    parameters = inspect.signature(function).parameters.values()
    for position, one in enumerate(one for one in parameters if one.name != "self"):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield f"{owner}({'*' if one.kind is one.VAR_POSITIONAL else '**'})", []
            continue
        facts = [] if one.kind is one.KEYWORD_ONLY else [f"position {position}"]
        facts += [] if one.kind is one.POSITIONAL_ONLY else ["keyword"]
        facts.append(REQUIRED if one.default is one.empty else _default(one.default))
        yield f"{owner}({one.name})", facts + [f"takes {c!r}" for c in _choices(one.annotation)]


def _default(value: Any) -> str:
    plain = isinstance(value, str | int | float | tuple | None) and not isinstance(value, Enum)
    return f"default {value!r}" if plain else "optional"


def _choices(kind: Any) -> list[Any]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for option in get_args(kind) for choice in _choices(option)]


def _library() -> _Entries:
    for suffix in MODULES:
        module = import_module(f"torchcaps{suffix}")
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from describe("torchcaps.data.read_dataset", read_dataset)
    for record in (Dataset, DataOptions):
        name = f"torchcaps.data.{record.__name__}"
        yield from describe(name, record)
        yield from ((f"{name}.{field.name}", []) for field in fields(record))
    for attribute in vars(torchcaps.load(RUN)):
        if not attribute.startswith("_"):
            yield f"torchcaps.Classifier.{attribute}", []
    for result in (Prediction, Output, Trace):
        for position, field in enumerate(result._fields):
            yield f"result {result.__name__}.{field}", [f"position {position}"]


def _models() -> _Entries:
    for name in torchcaps.list_models():
        model: type[Model] = model_class(name)
        yield f"model {name}", [f"recipe {recipe}" for recipe in model.recipes]
        yield from _parameters(f"model {name}", model)
        for method in ("forward", "loss", "decode", "trace"):
            if hasattr(model, method):
                yield from describe(f"model {name}.{method}", getattr(model, method))


def _train_options() -> _Entries:
    for field in (*fields(TrainOptions), *fields(DataOptions)):
        if field.name != "data":
            yield f"torchcaps.train({field.name}=)", []


def _commands() -> _Entries:
    for name, command in {"": command_line, **command_line.commands}.items():
        owner = f"command torchcaps {name}".strip()
        yield owner, []
        arguments = [one for one in command.params if isinstance(one, click.Argument)]
        for one in command.params:
            facts = [REQUIRED] * one.required + ["repeats"] * (one.multiple or one.nargs == -1)
            facts += [f"takes {choice!r}" for choice in getattr(one.type, "choices", ())]
            if one in arguments:
                yield f"{owner}(argument {arguments.index(one) + 1})", facts
                continue
            facts.append("flag" if getattr(one, "is_flag", False) else "has a value")
            for flag in (*one.opts, *one.secondary_opts):
                yield f"{owner}({flag})", facts


def main() -> None:
    interface = current()
    if LIST.exists() and (broken := breaches(read(LIST), interface)):
        sys.exit("\n".join([f"This would break the interface in {LIST}:", *broken]))
    write(LIST, interface)
    print(f"{LIST}: {len(interface):,} names")


if __name__ == "__main__":
    main()
