import pytest

import torchcaps
from torchcaps.data import read_dataset
from torchcaps.training import TrainOptions
from torchcaps.training.plan import plan_run
from torchcaps.training.stopping import find_stall

pytestmark = pytest.mark.usefixtures("reference_backend")
OPTIONS = {"batch_size": 10, "progress": False, "device": "cpu"}


@pytest.mark.parametrize(
    ("loss", "merit", "stalls"),
    [
        (lambda epoch: 1.0, lambda epoch: 0.5, True),
        (lambda epoch: 1 - epoch / 100, lambda epoch: 0.5, False),
        (lambda epoch: 1.0, lambda epoch: epoch / 100, False),
    ],
)
def test_both_figures_must_be_flat(loss, merit, stalls):
    history = [{"train_loss": loss(epoch), "val_f1": merit(epoch)} for epoch in range(40)]
    assert bool(find_stall(history, "f1", 40)) == stalls


def test_a_stalled_run_anneals_stops_and_resumes(reviews_csv, tmp_path, train_until):
    run = torchcaps.train(reviews_csv, out=tmp_path / "whole", **OPTIONS).run
    state = run.checkpoint().state
    assert state.best_epoch == state.epoch < run.config.training["epochs"]
    *_, early, late, last = (row["lr"] for row in state.history)
    assert early > late > 10 * last > 0

    train_until(state.step - 3, True, reviews_csv, out=tmp_path / "broken", **OPTIONS)
    torchcaps.train(reviews_csv, out=tmp_path / "broken", resume=True, device="cpu")
    whole, broken = (tmp_path / name / "model.safetensors" for name in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()


@pytest.mark.parametrize("budget", [{"epochs": 9}, {"minutes": 1}, {"recipe": "best"}])
def test_a_budget_or_a_recipe_is_carried_out(reviews_csv, budget):
    assert not plan_run(read_dataset(reviews_csv), TrainOptions(**budget)).settings.stops_early
