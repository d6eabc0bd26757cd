"""Hooks of `make docs`: the site's generated pages, and its menu.

The front page is the README, and the menu is the README's table of pages. The API reference comes
from the docstrings of each public module's `__all__`, and the commands' from their `--help`.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import griffe
from mkdocs.structure.files import File

from torchcaps.cli import main

ROOT = Path(__file__).parents[1]
MODULES = {
    **dict.fromkeys(["torchcaps", "torchcaps.nn", "torchcaps.functional", "torchcaps.explain"]),
    "torchcaps.sklearn": None,
    "torchcaps.data": ["read_dataset"],  # The rest is not public.
}


def on_config(config: Any) -> None:
    sections: dict[str, list[Any]] = {}
    rows = re.findall(r"^\| (?:\*\*(\w+)\*\*|\[(.*?)\]\((.*?)\))", _read("README.md"), re.M)
    for heading, title, path in rows:
        if heading:
            pages = sections[heading] = []
        elif path.endswith(".md"):
            pages.append({title: path.removeprefix("docs/")})
    sections["API"] = [{"Commands": "api/commands.md"}, *({m: f"api/{m}.md"} for m in MODULES)]
    config.nav = [{"Overview": "index.md"}, *({name: pages} for name, pages in sections.items())]


def on_files(files: Any, config: Any) -> None:
    pages = {f"api/{module}.md": _module_page(module) for module in MODULES}
    pages["api/commands.md"] = _commands_page()
    for source in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md"):
        pages[source.replace("README", "index")] = _read(source).replace("](docs/", "](")
    examples = (*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*.ipynb"))
    pages |= {f"examples/{one.name}": _read(one) for one in examples}
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """What lies beside docs/ in the repository lies within it on the site."""
    return markdown.replace("](../../", "](../")


def _read(path: str | Path) -> str:
    return (ROOT / path).read_text("utf-8")


def _module_page(name: str) -> str:
    module = import_module(name)
    members = MODULES[name] or module.__all__
    entries = [f"::: {name}.{one}" for one in members if not inspect.ismodule(getattr(module, one))]
    return "\n\n".join([f"# {name}", *entries])


def _commands_page() -> str:
    parts = ["# Commands"]
    for name, command in main.commands.items():
        context = click.Context(command, info_name=f"torchcaps {name}", terminal_width=88)
        parts.append(f"## {name}\n\n```text\n{command.get_help(context)}\n```")
    return "\n\n".join(parts)


class Docstrings(griffe.Extension):
    """Our docstrings as griffe expects them."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:  # Only the plural is shown as code.
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        # Griffe reads the source, and would miss a docstring that a class builds at import.
        if "__doc__" in cls.members:
            cls.docstring = griffe.Docstring(griffe.dynamic_import(cls.path).__doc__, parent=cls)
