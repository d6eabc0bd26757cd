"""Self-contained HTML pages: filling a template, and saving the result.

A page's template extends `templates/page.html`, which brings the style, the tabs and a policy that
forbids the browser any request. `templates/parts.html` has the pieces that pages share.
"""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from torchcaps.errors import option, warn
from torchcaps.staging import check_replaceable, replacing
from torchcaps.version import __version__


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


def check_writable(path: Path, name: str) -> None:
    """Raise unless `save` could write there, before long work that the page is to show."""
    check_replaceable(path, name)
    if path.suffix.lower() not in (".html", ".htm"):
        advice = f"Give {option('out')} a name that ends in .html, so that a browser opens it."
        warn(f"{path} will be an HTML page. {advice}")


def save(path: Path, name: str, **content: Any) -> None:
    """Render a page into `path`. An earlier one stays whole until the new one is."""
    # A file name that is not UTF-8 holds surrogates, which only an escape can show.
    page = render(name, **content).encode(errors="backslashreplace")
    with replacing(path, name) as file:
        file.write_bytes(page)
