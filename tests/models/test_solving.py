import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from torchcaps.models.solving import _left_out_error, view_scales


def test_the_left_out_error_is_that_of_leaving_each_out():
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(size=(12, 3)), rng.normal(size=(12, 2))
    targets -= targets.mean(0)
    answers = cross_val_predict(KernelRidge(alpha=1), inputs, targets, cv=LeaveOneOut())
    found = _left_out_error(torch.tensor(inputs @ inputs.T).float(), torch.tensor(targets))
    assert found == pytest.approx(((answers - targets) ** 2).sum(), rel=1e-4)


@pytest.mark.parametrize("task", ["one", "several", "number"])
def test_a_view_of_noise_counts_less(task):
    rng = np.random.default_rng(0)
    telling, noise = rng.normal(size=(2, 150, 40)) / 40**0.5
    present = {
        "one": np.eye(3, dtype=bool)[telling[:, :3].argmax(1)],
        "several": telling[:, :3] > 0,
        "number": 0.5 + telling[:, :1] * (-1, 1),
    }[task]
    of_noise, of_telling = view_scales([sparse.csr_matrix(noise), telling], present)
    assert of_telling >= 4 * of_noise
