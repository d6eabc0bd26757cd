"""Batch normalisation and a ReLU in plain PyTorch. This defines the right answer."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import avg_pool2d, batch_norm, max_pool2d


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
    window: Sequence[int] = (),
    largest: bool = False,
) -> Tensor:
    """In training, the batch's own statistics serve, and `mean` and `variance` move toward them."""
    if shift is not None:
        active = (x + shift[:, None, None]).relu()
        out = batch_norm(active, mean, variance, weight, bias, training, momentum, eps)
    else:
        out = batch_norm(x, mean, variance, weight, bias, training, momentum, eps).relu_()
    return pooled(out, window, largest)


def pooled(x: Tensor, window: Sequence[int], largest: bool) -> Tensor:
    """The mean of each window, or its largest value. With no window, `x` itself."""
    if not window:
        return x
    return max_pool2d(x, list(window)) if largest else avg_pool2d(x, list(window))
