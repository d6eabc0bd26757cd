"""Rewrite the tables of arguments and recipes in docs/reference/models.md from the code.

    python scripts/model_tables.py

Each table follows `<!-- arguments NAME -->` or `<!-- recipes NAME... -->`, up to `<!-- end -->`.
"""

import inspect
import json
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from torchcaps import Recipe
from torchcaps.models import model_class, resolve_arguments
from torchcaps.models.arguments import parameters_of

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "models.md"
_FROM_DATA = ("num_classes", "input_shape", "vocab_size", "fixed_words", "multi_label", "encoder")
_COLUMNS = ("lr", "batch_size", "epochs", "min_steps", "augment", "augment_if_suited", "arguments")


def _value(value: Any) -> str:
    """As `--set` takes it."""
    if isinstance(value, tuple | list):
        return ",".join(map(_value, value))
    return (
        value
        if isinstance(value, str)
        else json.dumps(value if type(value) is not float else float(f"{value:.3g}"))
    )


def _settings(values: dict[str, Any]) -> str:
    return " ".join(f"`{key}={_value(value)}`" for key, value in values.items())


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "".join(f"|{'|'.join(row)}|\n" for row in [head, ["---"] * len(head), *rows])


def _descriptions(model: type) -> dict[str, str]:
    """From `Args:` in the docstrings of the model and its bases."""
    found = {}
    for base in reversed(model.__mro__):
        section = re.search(
            r"^Args:\n(.*?)(^\S|\Z)", inspect.cleandoc(base.__doc__ or ""), re.M | re.S
        )
        for names, text in re.findall(
            r"^ {4}(\w[\w, ]*): (.*(?:\n {8}.*)*)", section[1] if section else "", re.M
        ):
            found |= dict.fromkeys(names.split(", "), " ".join(text.split()))
    return found


def arguments(name: str) -> str:
    model, defaults = model_class(name), resolve_arguments(name, {})
    described = _descriptions(model)
    rows: dict[str, list[str]] = {}
    for key in parameters_of(model):
        if key not in _FROM_DATA:
            rows.setdefault(described.get(key, "As for the model above."), []).append(
                _settings({key: defaults[key]})
            )
    table = _table(
        ["Argument and default", "Meaning"], [[" ".join(keys), text] for text, keys in rows.items()]
    )
    presets = [[f"`{preset}`", _settings(dict(values))] for preset, values in model.presets.items()]
    return table + ("\n" + _table(["Preset", "Arguments"], presets) if presets else "")


def recipes(*names: str) -> str:
    """Models that share a row are listed in it together."""
    plain = Recipe(lr=0, batch_size=0)
    rows: dict[tuple[str, ...], list[str]] = {}
    for name in names:
        for row, recipe in model_class(name).recipes.items():
            others = {
                field.name: getattr(recipe, field.name)
                for field in fields(Recipe)
                if field.name not in _COLUMNS
                and getattr(recipe, field.name) != getattr(plain, field.name)
            }
            length = [
                str(recipe.epochs or 1),
                *([f"≥{recipe.min_steps} steps"] if recipe.min_steps else []),
            ]
            augment = [f"`{recipe.augment}`", *(f"(`{one}`)" for one in recipe.augment_if_suited)]
            cells = (
                _value(recipe.lr),
                str(recipe.batch_size),
                ", ".join(length),
                " ".join(augment),
            )
            rows.setdefault(
                (row, *cells, _settings(others), _settings(dict(recipe.arguments))), []
            ).append(name)
    head = ["Recipe", "Rate", "Batch", "Epochs", "Augmentation", "Other settings", "Arguments"]
    return _table(
        head,
        [
            [f"`{row}`" + ("" if len(own) == len(names) else f" of {', '.join(own)}"), *cells]
            for (row, *cells), own in rows.items()
        ],
    )


def updated(page: str) -> str:
    def block(match: re.Match[str]) -> str:
        table = {"arguments": arguments, "recipes": recipes}[match[1]](*match[2].split())
        return f"<!-- {match[1]} {match[2]} -->\n\n{table}\n<!-- end -->"

    return re.sub(r"<!-- (arguments|recipes) (.*?) -->.*?<!-- end -->", block, page, flags=re.S)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8", newline="\n")
