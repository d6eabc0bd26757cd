"""Batch normalisation and a ReLU in plain PyTorch. This defines the right answer."""

from torch import Tensor
from torch.nn.functional import batch_norm


def norm_relu(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    shift: Tensor | None = None,
) -> Tensor:
    """In training, the batch's own statistics serve, and `mean` and `variance` move toward them."""
    if shift is not None:
        active = (x + shift[:, None, None]).relu()
        return batch_norm(active, mean, variance, weight, bias, training, momentum, eps)
    return batch_norm(x, mean, variance, weight, bias, training, momentum, eps).relu_()
