"""The docs' links lead somewhere, and the layout holds."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# From the bottom up. A package may import those before it.
LAYOUT = [
    ["errors", "staging"],
    ["data", "report"],
    ["ops"],
    ["functional"],
    ["nn"],
    ["models"],
    ["runs"],
    ["inference"],
    ["explain", "training"],
    ["experiments", "bench", "export", "sklearn"],
    ["cli"],
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_imports_only_go_down():
    level = {name: height for height, names in enumerate(LAYOUT) for name in names}
    package = ROOT / "src" / "torchcaps"
    for path in package.rglob("*.py"):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))) if own in level else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("torchcaps."):
                other = node.module.split(".")[1]
                assert other == own or level[other] < level[own], f"{path} imports {node.module}"
