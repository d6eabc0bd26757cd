"""What every loss does first and last: read the target, and reduce over the batch."""

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.ops.torch_private import in_func_transform, recorder


def multi_hot(target: Tensor, scores: Tensor) -> Tensor:
    """Class indices or a multi-hot target as 0 and 1, with the shape and dtype of `scores`."""
    if scores.ndim != 2:
        raise TorchcapsError(f"scores must be (batch, classes); got {tuple(scores.shape)}")
    if target.shape == scores.shape:
        return target.to(scores.dtype)
    batch, classes = scores.shape
    if target.shape != (batch,) or target.is_floating_point():
        raise TorchcapsError(
            f"target must be integer class indices ({batch},) or multi-hot ({batch}, {classes}); "
            f"got {target.dtype} {tuple(target.shape)}"
        )
    if in_func_transform() or recorder():  # one_hot reads values, which both forbid
        return (target[:, None] == torch.arange(classes, device=target.device)).to(scores.dtype)
    try:  # on CUDA the indices are checked on the device, so the host does not wait
        return torch.nn.functional.one_hot(target.long(), classes).to(scores.dtype)
    except RuntimeError as error:
        if not target.is_cpu:
            raise
        raise TorchcapsError(
            f"class indices must be from 0 to {classes - 1}; "
            f"got {int(target.min())} to {int(target.max())}"
        ) from error


def reduce_losses(
    losses: Tensor, present: Tensor, class_weight: Tensor | None, reduction: str = "mean"
) -> Tensor:
    """Weight each example's loss by its classes, then reduce over the batch."""
    if class_weight is not None:
        class_weight = torch.as_tensor(class_weight).to(present, non_blocking=present.is_cuda)
        if class_weight.shape != present.shape[1:]:
            raise TorchcapsError(
                f"class_weight must be ({present.shape[1]},); got {tuple(class_weight.shape)}"
            )
        count = present.sum(1)
        # Autocast would round a matrix product to half precision.
        mean = (present * class_weight).sum(1) / torch.where(count > 0, count, 1)
        losses = losses * torch.where(count > 0, mean, 1)
    if reduction not in ("mean", "sum", "none"):
        raise TorchcapsError(f"reduction must be mean, sum or none; got {reduction!r}")
    return losses if reduction == "none" else getattr(losses, reduction)()
