"""`torchcaps export`."""

import click

from torchcaps.cli.messages import printable


@click.command()
@click.argument("run")
@click.option("--out", required=True, metavar="FILE.onnx", help="The file to write or replace.")
def export(run: str, out: str) -> None:
    """Write a run as one ONNX file, which predicts without torch.

    The file holds the labels and the preprocessing too. It is written only if ONNX Runtime gives
    PyTorch's answers with it. Needs the extra `onnx`.
    """
    from torchcaps.export import export_onnx

    click.echo(printable(str(export_onnx(run, out))))
