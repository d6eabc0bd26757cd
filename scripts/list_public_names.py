"""Write tests/public_names.txt, the interface that the user docs show.

    python scripts/list_public_names.py

Run it for a release. It prints what the new list breaks, which then belongs in CHANGELOG.md.
"""

import inspect
from collections.abc import Iterator
from dataclasses import fields
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

import torchcaps
from torchcaps.cli import main as command_line
from torchcaps.data import DataOptions, read_dataset
from torchcaps.inference.classifier import Prediction
from torchcaps.models import Trace, model_class
from torchcaps.models.arguments import parameters_of
from torchcaps.training import TrainOptions

LIST = Path(__file__).parents[1] / "tests" / "public_names.txt"
RUN = LIST.parent / "runs" / "format_v1" / "text-cnn"
MODULES = ("", ".nn", ".functional", ".explain", ".sklearn")
# The members that the docs show, by the start of a class's name. It does not matter which base
# class defines one. Of other classes, only the constructor is public.
MEMBERS = {
    "torchcaps.Classifier": "predict scores probabilities top_k capsules predict_files "
    "evaluate save",
    "torchcaps.Predictor": "predict evaluate save save_predictions",
    "torchcaps.Model": "forward loss",
    "torchcaps.nn.Routing": "forward build reset_parameters couplings weight_std for_classes",
    "torchcaps.nn.": "forward coupling couplings output_mask reset_parameters",
    "torchcaps.sklearn.": "fit predict predict_proba decision_function transform "
    "get_feature_names_out save",
    "model ": "forward loss decode trace",
}
# Users are handed these, and never construct them.
RETURNED = ("torchcaps.Classifier", "torchcaps.Predictor", "torchcaps.explain.Examples")
# What a model inherits if it lacks these.
PLACEHOLDERS = (None, torchcaps.Model.decode, torchcaps.Model.trace)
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
    """A function with its parameters, or a class with those of its documented methods too."""
    yield name, []
    if not callable(value) or (isinstance(value, type) and issubclass(value, BaseException)):
        return
    if name not in RETURNED:
        yield from _parameters(name, value)
    if isinstance(value, type):
        members = next((one for start, one in MEMBERS.items() if name.startswith(start)), "")
        for member in members.split():
            if getattr(value, member, None) not in PLACEHOLDERS:
                yield from describe(f"{name}.{member}", getattr(value, member))


def _parameters(owner: str, function: Any) -> _Entries:
    is_model = isinstance(function, type) and owner.startswith("model ")
    known = parameters_of(function) if is_model else inspect.signature(function).parameters
    parameters = known.values()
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
            if name != "Recipe":
                yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for field in ("epochs", "batch_size", "lr", "weight_decay", "augment", "arguments"):
        if field in inspect.signature(torchcaps.Recipe).parameters:
            yield f"torchcaps.Recipe({field})", ["keyword"]
    yield "torchcaps.data.read_dataset", []
    yield next(_parameters("torchcaps.data.read_dataset", read_dataset))
    yield from describe("torchcaps.models.Trace", Trace)
    classifier = torchcaps.load(RUN)
    for attribute in ("labels", "thresholds", "model", "calibration", "preprocessing"):
        if hasattr(classifier, attribute):
            yield f"torchcaps.Classifier.{attribute}", []
    for field in Prediction._fields:
        yield f"result of predict_files.{field}", []


def _models() -> _Entries:
    for name in torchcaps.list_models():
        yield from describe(f"model {name}", model_class(name))
        yield f"recipes of {name}", sorted({"default", *model_class(name).recipes})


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
    for breach in breaches(read(LIST), interface):
        print(breach)
    write(LIST, interface)
    print(f"{LIST}: {len(interface):,} names")


if __name__ == "__main__":
    main()
