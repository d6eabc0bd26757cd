"""The `torchcaps` command: one file per subcommand, which parses and prints.

Subcommands import the library inside their function, so that `--help` loads no torch.
"""

from typing import Any

import click

from torchcaps.cli.audit import audit
from torchcaps.cli.bench import bench
from torchcaps.cli.compare import compare
from torchcaps.cli.evaluate import evaluate
from torchcaps.cli.explain import explain
from torchcaps.cli.export import export
from torchcaps.cli.imports import IMPORT_OPTION, import_modules
from torchcaps.cli.inspect import inspect
from torchcaps.cli.messages import ReportingGroup
from torchcaps.cli.predict import predict
from torchcaps.cli.process import quiet_matplotlib_fallback, settle_threads, tune_allocator
from torchcaps.cli.reproduce import reproduce
from torchcaps.cli.train import train
from torchcaps.version import __version__


@click.group(cls=ReportingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="torchcaps")
def main() -> None:
    """Train and use capsule networks. To begin: torchcaps train digits"""
    quiet_matplotlib_fallback()


def _add(command: click.Command) -> None:
    """Add a subcommand, with what must happen before it loads torch."""
    work: Any = command.callback

    def prepared(modules: tuple[str, ...], **options: Any) -> Any:
        if command in (train, compare, reproduce):
            settle_threads()
        if command in (train, compare, reproduce, evaluate, explain):
            tune_allocator()
        import_modules(modules)
        return work(**options)

    command.callback = prepared
    command.params.append(IMPORT_OPTION)
    main.add_command(command)


for _command in (
    inspect, audit, train, evaluate, predict, explain, compare, export, reproduce, bench
):  # fmt: skip
    _add(_command)
