"""Self-contained HTML pages: filling a template, and saving the result.

A page's template extends `templates/page.html`, which brings the style, the tabs and a policy that
forbids the browser any request. `templates/parts.html` has the pieces that pages share.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from torchcaps import __version__
from torchcaps.errors import TorchcapsError, option, warn
from torchcaps.staging import staged, writing


def render(name: str, template: str | None = None, **content: Any) -> str:
    """The page of `templates/<name>.html`, or of another `template`. Every value is escaped."""
    environment = Environment(
        loader=PackageLoader("torchcaps.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share, digits=1: f"{share:.{digits}%}"
    environment.filters["count"] = "{:,}".format
    environment.filters["fixed"] = lambda value, digits=2: f"{value:.{digits}f}"
    found = environment.get_template(f"{template or name}.html")
    return found.render(content, page=name, version=__version__)


def check_destination(path: Path, name: str) -> None:
    """Raise unless `path` is free, empty, or holds an earlier page of this name."""
    if path.is_dir():
        raise TorchcapsError(
            f"{path} is a folder. {option('out')} must be a file, such as {name}.html."
        )
    if not path.exists():
        return
    ours = False
    if path.is_file():
        with writing(path), path.open("rb") as file:
            start = file.read(200)
        ours = not start or f'<meta name="generator" content="torchcaps {name}">'.encode() in start
    if not ours:
        raise TorchcapsError(
            f"{path} exists, and `torchcaps {name}` did not write it. Choose another "
            f"{option('out')}."
        )


def check_writable(path: Path, name: str) -> None:
    """Raise unless `save` could write there, before long work that the page is to show."""
    check_destination(path, name)
    with writing(path):
        folder = next(one for one in Path(os.path.realpath(path)).parents if one.exists())
        tempfile.TemporaryFile(dir=folder).close()
    if path.suffix.lower() not in (".html", ".htm"):
        advice = f"Give {option('out')} a name that ends in .html, so that a browser opens it."
        warn(f"{path} will be an HTML page. {advice}")


def save(path: Path, name: str, **content: Any) -> None:
    """Render a page into `path`. An earlier one stays whole until the new one is."""
    # A file name that is not UTF-8 holds surrogates, which only an escape can show.
    page = render(name, **content).encode(errors="backslashreplace")
    check_destination(path, name)
    with writing(path), staged(path) as file:
        file.write_bytes(page)
