"""`--help` loads no torch, so what it lists is written out, and checked here."""

import re
from inspect import signature
from typing import get_args

from click.testing import CliRunner

from torchcaps.cli import main
from torchcaps.kinds import kind_named
from torchcaps.models import list_models, model_class


def help_of(name):
    return next(option.help for option in main.commands["train"].params if option.name == name)


def test_it_names_every_model_and_the_defaults():
    assert set(list_models()) <= set(re.findall(r"[\w-]+", help_of("model")))
    defaults = re.findall(r"For (image|text)s?: (\S+) \(default\)", help_of("model"))
    assert defaults == [(kind, kind_named(kind).default_model) for kind in ("image", "text")]


def test_it_names_every_routing():
    arguments = [signature(model_class(name)).parameters.get("routing") for name in list_models()]
    routings = {name for one in arguments if one for name in get_args(one.annotation)}
    assert "em" in routings and routings <= set(re.findall(r"[\w-]+", help_of("routing")))


def test_no_summary_of_a_command_is_cut_short():
    listed = CliRunner().invoke(main, ["--help"]).output.partition("Commands:")[2]
    assert "predict" in listed and "..." not in listed
