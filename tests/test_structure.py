"""The layout of docs/architecture.md holds."""

import ast
import re
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import torchcaps
from torchcaps.kinds import KINDS

PACKAGE = Path(torchcaps.__file__).parent
# From the bottom up. A package may import those before it.
LAYOUT = [
    ["errors", "user_folders", "version"],
    ["memory", "staging"],
    ["validation"],
    ["data", "report"],
    ["ops"],
    ["functional"],
    ["nn"],
    ["models"],
    ["kinds", "tasks"],
    ["runs"],
    ["inference"],
    ["training"],
    ["explain"],
    ["comparison", "export", "sklearn"],
    ["bench", "experiments"],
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


def import_cycle(trees):
    """Files that import each other, directly or not, from their trees by dotted name."""
    files = {name.removesuffix(".__init__") for name in trees}

    def file_of(name):
        return name if name in files or not name else file_of(name.rpartition(".")[0])

    graph = {}
    for name, tree in trees.items():
        own = name.removesuffix(".__init__")
        graph[own] = set(map(file_of, imported_names(tree, name.rpartition(".")[0]))) - {own, ""}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return set(error.args[1])
    return set()


@pytest.mark.parametrize(
    "line",
    ["import p.a", "def later(): from .a import name", "if TYPE_CHECKING: from p import a"],
)
def test_every_form_of_cycle_is_seen(line):
    files = {"p.a": "from p.b import name", "p.b.__init__": "from .. import c", "p.c": line}
    trees = {name: ast.parse(source) for name, source in files.items()}
    assert import_cycle(trees) == {"p.a", "p.b", "p.c"}


def test_no_files_import_each_other():
    trees = {".".join(["torchcaps", *path.with_suffix("").parts]): tree for path, tree in sources()}
    assert not import_cycle(trees)


def conditions(tree):
    """All that decides between two paths: tests, comparisons and matches."""
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            yield node.test
        elif isinstance(node, ast.comprehension):
            yield from node.ifs
        elif isinstance(node, ast.Match):
            yield node.subject
        elif isinstance(node, ast.Compare | ast.BoolOp | ast.BinOp):
            yield node


def branches(pattern, tree):
    """The lines on which a condition matches."""
    return {node.lineno for node in conditions(tree) if re.search(pattern, ast.unparse(node))}


def branches_outside_their_home(pattern):
    return [
        (str(path), line)
        for path, tree in sources()
        if path.parts[0] not in ("kinds", "tasks", "data")
        for line in branches(pattern, tree)
    ]


KIND_NAME = rf"[(\[{{]?'({'|'.join(KINDS)})'"
ON_THE_KIND = (
    rf"(kind\S*|wanted) (==|!=|in|not in) {KIND_NAME}|isinstance\(.*(Preprocessing|Kind)\b"
    r"|\.drawn_as|^[\w.]*\bkind$"
)
ON_SEVERAL_LABELS = r"multi_label|\.independent|targets\.ndim|(classifier|task)\.thresholds is"


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        (ON_THE_KIND, "a if dataset.kind == 'text' else b"),
        (ON_THE_KIND, "flag = run.config.kind in ('image', 'signal')"),
        (ON_THE_KIND, "if isinstance(one, ImagePreprocessing): pass"),
        (ON_THE_KIND, "match dataset.kind:\n case 'text': pass"),
        (ON_SEVERAL_LABELS, "if not config.multi_label: pass"),
        (ON_SEVERAL_LABELS, "text = 'several' * multi_label"),
        (ON_SEVERAL_LABELS, "several = targets.ndim == 2"),
    ],
)
def test_every_form_of_branch_is_seen(pattern, line):
    assert branches(pattern, ast.parse(line)) == {1}


def test_hardly_anything_else_asks_for_the_kind():
    found = branches_outside_their_home(ON_THE_KIND)
    assert len(found) <= 3, found


def test_hardly_anything_else_asks_for_the_task():
    found = branches_outside_their_home(ON_SEVERAL_LABELS)
    pages = [page for page in PACKAGE.rglob("*.html") if "multi_label" in page.read_text("utf-8")]
    assert len({path for path, _ in found}) + len(pages) <= 3, (found, pages)


def test_create_model_loads_no_reader():
    script = "import sys, torchcaps; torchcaps.create_model('cnn'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "torchcaps.models.cnn" in loaded
    assert not [name for name in loaded if name.startswith(("torchcaps.data", "torchcaps.kinds"))]
