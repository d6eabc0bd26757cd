"""The validation loss and the training accuracy of each epoch."""

import pytest
import torch

from torchcaps.training import TrainOptions, run_training


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_they_are_those_of_the_model(bars_folder, tiny, tmp_path, reference_backend):
    options = {**tiny, "out": tmp_path, "epochs": 1, "lr": 1e-12, "val_fraction": 0.3, "seed": 1}
    outcome = run_training(bars_folder, TrainOptions.from_keywords(options))  # No weight moves.
    model, plan, (row,) = outcome.classifier.model, outcome.plan, outcome.state.history

    def examples(split):
        rows = plan.split[split]
        return plan.store.batch(rows), torch.from_numpy(plan.dataset.targets[rows])

    inputs, target = examples("validation")
    loss = model.loss(model(inputs, target), inputs, target).item()
    assert row["val_loss"] == pytest.approx(loss, rel=1e-5)
    inputs, target = examples("train")
    right = model(inputs).scores.argmax(1) == target
    assert row["train_accuracy"] == pytest.approx(right.float().mean().item())
    assert (tmp_path / "history.csv").read_text().split()[0].endswith("train_accuracy,val_loss")
