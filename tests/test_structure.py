"""The layout of docs/architecture.md holds."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import torchcaps

PACKAGE = Path(torchcaps.__file__).parent
# From the bottom up. A package may import those before it.
LAYOUT = [
    ["errors", "staging", "validation"],
    ["data", "report"],
    ["ops"],
    ["functional"],
    ["nn"],
    ["models"],
    ["kinds", "tasks"],
    ["runs"],
    ["inference"],
    ["explain", "training"],
    ["comparison", "bench", "export", "sklearn"],
    ["experiments"],
    ["cli"],
]
LEVELS = {name: height for height, names in enumerate(LAYOUT) for name in names}
IMPORTERS = ("import_module", "__import__")


def sources():
    """Each file's path within the package, and its syntax tree."""
    for path in sorted(PACKAGE.rglob("*.py")):
        yield path.relative_to(PACKAGE), ast.parse(path.read_text("utf-8"))


def imported_names(tree, package):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "torchcaps":
            yield f"torchcaps.{node.attr}"
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(IMPORTERS):
            name = node.args[0]
            start = name.values[0] if isinstance(name, ast.JoinedStr) else name
            if isinstance(start, ast.Constant):
                yield resolve_name(start.value, package)


def imported_parts(tree, package):
    """The parts of torchcaps that a file imports. A name at the root stands for its home."""
    names = (name.split(".") for name in imported_names(tree, package))
    parts = {name[1] for name in names if name[0] == "torchcaps" and len(name) > 1}
    return {torchcaps._HOMES.get(part, part).partition(".")[0] for part in parts} & set(LEVELS)


@pytest.mark.parametrize(
    "line",
    [
        "from torchcaps.training.api import train",
        "from torchcaps import training",
        "from torchcaps import train",
        "import torchcaps.training.api as api",
        "import torchcaps; torchcaps.train",
        "from ..training import api",
        "from .. import training",
        "def later(): importlib.import_module('torchcaps.training')",
        "import_module(f'torchcaps.training.{name}')",
        "__import__('torchcaps.training')",
    ],
)
def test_every_form_of_import_is_seen(line):
    assert imported_parts(ast.parse(line), "torchcaps.models") == {"training"}


def test_imports_only_go_down():
    for path, tree in sources():
        own = path.parts[0].removesuffix(".py")
        if own not in ("__init__", "__main__"):
            for other in imported_parts(tree, ".".join(["torchcaps", *path.parent.parts])):
                assert other == own or LEVELS[other] < LEVELS[own], f"{path} imports {other}"
