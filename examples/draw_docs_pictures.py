"""Draw the pictures of docs/start/capsules.md and the README from a trained CapsNet.

    python examples/draw_docs_pictures.py runs/mnist

With --paper, it draws the two figures of Sabour et al. for docs/reference/results.md instead.
No image of the data set is drawn: every digit shown is the decoder's own.
"""

import io
from pathlib import Path

import click
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

import torchcaps
from torchcaps import explain
from torchcaps.explain.images import Sweep
from torchcaps.report import pictures, plots
from torchcaps.report.canvas import ACCENT, MUTED, WARM, canvas

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"


def draw_scores(image_axes: Axes, bar_axes: Axes, example: explain.Examples) -> None:
    plots.show_image(image_axes, example.inputs()[0].numpy())
    colours = [WARM if given else ACCENT for given in example.predicted[0]]
    bar_axes.bar(example.labels, example.scores[0], color=colours)
    bar_axes.set(ylim=(0, 1), yticks=[0, 0.5, 1], ylabel="length")


def lengths(example: explain.Examples) -> Figure:
    with canvas(5.6, 1.9) as figure:
        image_axes, bar_axes = figure.subplots(1, 2, width_ratios=[1, 2.2])
        draw_scores(image_axes, bar_axes, example)
        bar_axes.set_xlabel("class capsule")
    return figure


def agreement() -> Figure:
    """Real routing of eight made-up children, whose votes agree on one parent of two."""
    near = 0.6 + torch.tensor([-0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 2.9])
    scattered = torch.tensor([0.2, 1.3, 2.3, 3.1, 4.0, 4.9, 5.6, 1.8])
    angles = torch.stack([near, scattered], 1)
    votes = 0.6 * torch.stack([angles.cos(), angles.sin()], -1)  # (children, parents, 2)
    children, weight = torch.ones(1, len(votes), 1), votes[..., None]
    with canvas(6.6, 4.3) as figure:
        grid = figure.subplots(2, 3)
        for step in range(3):
            routing = torchcaps.nn.DynamicRouting(iterations=step + 1)
            parents = routing(children, weight)[0]
            couplings = routing.couplings(children, weight)[-1][0]
            grid[0, step].set_title(f"round {step + 1}")
            for parent, axes in enumerate(grid[:, step]):
                for vote, share in zip(
                    votes[:, parent], couplings[:, parent].tolist(), strict=True
                ):
                    arrow(axes, vote, ACCENT, 3.5 * share)
                arrow(axes, parents[parent], WARM, 3.5)
                axes.set(xlim=(-0.85, 0.85), ylim=(-0.7, 0.7), aspect=1, xticks=[], yticks=[])
                axes.set_xlabel(f"length {parents[parent].norm():.2f}", color=WARM)
                axes.set_frame_on(False)
        grid[0, 0].set_ylabel("votes agree", fontsize=10)
        grid[1, 0].set_ylabel("votes scatter", fontsize=10)
    return figure


def arrow(axes: Axes, tip: torch.Tensor, colour: str, width: float) -> None:
    style = {"arrowstyle": "-|>", "color": colour, "lw": width, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", tip.tolist(), (0, 0), arrowprops=style)


def overview(example: explain.Examples, sweeps: list[Sweep]) -> Figure:
    with canvas(11.5, 3.1) as figure:
        left, middle, right = figure.subfigures(1, 3, width_ratios=[2.2, 6, 3.1], wspace=0.05)
        left.suptitle("A capsule's length is a score", fontsize=11)
        draw_scores(*left.subplots(2, 1, height_ratios=[1.2, 1]), example)

        middle.suptitle("Its direction describes what was found", fontsize=11)
        axes = middle.subplots()
        plots.show_image(axes, np.block([list(s.images[s.strongest(1)[0]]) for s in sweeps]))
        axes.set_xlabel("one number of each capsule changed, from −0.25 to +0.25")

        right.suptitle("Routing sends parts to wholes", fontsize=11)
        votes = next(iter(explain.votes(example).values()))
        classes, even = example.leading_classes(0, 3), 1 / len(example.labels)
        scale = f"shares rise from {even:.0%} to {votes.maps.max():.1%}"
        right.supxlabel(scale, fontsize=9, color=MUTED)
        grid = right.subplots(len(votes.maps), len(classes), squeeze=False)
        for (step, column), axes in np.ndenumerate(grid):
            colours = pictures.heat((votes.maps[step, classes[column]] - even) / votes.spread)
            axes.imshow(colours, extent=(0, 1, 0, 1))
            axes.imshow(pictures.outline(votes.image), extent=(0, 1, 0, 1))
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_ylabel("" if column else f"round {step + 1}")
            if step == len(grid) - 1:
                axes.set_xlabel(f"to {example.labels[classes[column]]}", color=MUTED)
    return figure


def first_figures(classifier: torchcaps.Classifier) -> dict[str, Figure]:
    typical = explain.typical(explain.held_out(classifier, max_examples=500))
    drawings = [next(iter(one.values())) for one in explain.reconstructions(typical).drawings]
    drawn = explain.examples(classifier, torch.from_numpy(np.stack(drawings)))
    example = drawn[len(drawn) // 2]
    sweep = explain.dimension_sweep(typical[len(drawn) // 2])
    sweeps = [explain.dimension_sweep(typical[row]) for row in range(len(drawn))[::-2]]
    return {
        "overview": overview(example, sweeps[::-1]),
        "lengths": lengths(example),
        "agreement": agreement(),
        "dimensions": sweep.plot(sweep.strongest(5)),
        "votes": next(iter(explain.votes(example).values())).plot(),
    }


def paper_figures(classifier: torchcaps.Classifier) -> dict[str, Figure]:
    """Typical digits and two mistakes, each drawn from its target's capsule; and a whole sweep."""
    held_out = explain.held_out(classifier)
    typical = explain.typical(held_out)
    wrong = np.flatnonzero((held_out.predicted != held_out.targets).any(1)).tolist()
    columns = []
    for one in (*(typical[n] for n in range(len(typical))[::2]), *(held_out[n] for n in wrong[:2])):
        (label,), (answer,) = map(one.named, (one.targets[0], one.predicted[0]))
        (drawings,) = explain.reconstructions(one).drawings
        columns += [[(f"({label}, {answer}, {to})", image)] for to, image in drawings.items()]
    return {
        "paper-reconstructions": plots.image_columns(columns, None),
        "paper-dimensions": explain.dimension_sweep(typical[len(typical) // 2]).plot(),
    }


def save(figure: Figure, path: Path) -> None:
    figure.savefig(content := io.BytesIO(), format="png", dpi=120)
    Image.open(content).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )
    click.echo(f"{path}: {path.stat().st_size // 1000} kB")


@click.command(help=__doc__)
@click.argument("run")
@click.option("--out", type=Path, default=PICTURES, help="Default: docs/pictures.")
@click.option("--paper", is_flag=True, help="Draw the paper's figures.")
def main(run: str, out: Path, paper: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name, figure in (paper_figures if paper else first_figures)(torchcaps.load(run)).items():
        save(figure, out / f"{name}.png")


if __name__ == "__main__":
    main()
