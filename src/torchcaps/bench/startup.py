"""How long whole commands take that have almost nothing to do."""

import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image

from torchcaps.data import Dataset, read_dataset
from torchcaps.data.features import by_position
from torchcaps.models import model_class
from torchcaps.runs import Checkpoint, RunWriter, TrainingState
from torchcaps.training.options import TrainOptions
from torchcaps.training.plan import plan_run

_EXAMPLES = 40


def startup(rounds: int) -> dict[str, float]:
    """The median seconds of each command. They take turns, after a round that fills caches."""
    with TemporaryDirectory() as folder:
        ours = ["-m", "torchcaps"]
        commands = {
            "import torch": ["-c", "import torch"],
            "--help": [*ours, "--help"],
            "one image": [*ours, *one_prediction(Path(folder, "image"), "image")],
            "one text": [*ours, *one_prediction(Path(folder, "text"), "text")],
        }
        seconds: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(1 + rounds):
            for name, arguments in commands.items():
                start = perf_counter()
                subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
                seconds[name].append(perf_counter() - start)
    return {name: median(times[1:]) for name, times in seconds.items()}


def one_prediction(out: Path, kind: str, **options: Any) -> list[str]:
    """Write a run, and give the arguments of a command that classifies one input with it.

    The run is planned by the options of `train` but not trained, which changes no timing.
    """
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (_EXAMPLES, 1, 28, 28), dtype=np.uint8)
    texts = [" ".join(f"w{n}" for n in rng.integers(0, 9999, 30)) for _ in range(_EXAMPLES)]
    cases: dict[str, tuple[Any, list[str]]]
    cases = {"image": (images, [str(out / "one.png")]), "text": (texts, ["--text", texts[0]])}
    cases["features"] = by_position(images[:, 0, 0, :2]), [str(out / "one.csv")]
    inputs, one = cases[kind]
    dataset = Dataset(
        kind=kind,
        source="noise",
        inputs=inputs,
        targets=np.arange(_EXAMPLES) % 4,
        labels=tuple("abcd"),
        splits={"train": np.arange(_EXAMPLES)},
    )
    if options.get("model") and model_class(options["model"]).segments:
        dataset = read_dataset((images, images > 127))
    plan = plan_run(dataset, TrainOptions.from_keywords({"device": "cpu", **options}))
    weights = plan.initial_model().state_dict()
    with RunWriter(out) as writer:
        writer.start(plan.config, plan.split, plan.fitted.all_files(), overwrite=False)
        writer.publish(plan.config, Checkpoint(state=TrainingState(finished=True), weights=weights))
    Image.fromarray(images[0, 0]).save(out / "one.png")
    (out / "one.csv").write_text("3,4\n5,6\n")
    return ["predict", str(out), *one]
