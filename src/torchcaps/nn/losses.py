"""The losses as modules."""

import torch
from torch import Tensor, nn

from torchcaps.functional import Reduction, margin_loss, spread_loss


class MarginLoss(nn.Module):
    """See `torchcaps.functional.margin_loss`."""

    class_weight: Tensor | None

    def __init__(
        self,
        *,
        positive_margin: float = 0.9,
        negative_margin: float = 0.1,
        negative_weight: float = 0.5,
        class_weight: Tensor | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        self.positive_margin, self.negative_margin = positive_margin, negative_margin
        self.negative_weight, self.reduction = negative_weight, reduction
        weights = None if class_weight is None else torch.as_tensor(class_weight)
        self.register_buffer("class_weight", weights)

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        return margin_loss(
            scores,
            target,
            positive_margin=self.positive_margin,
            negative_margin=self.negative_margin,
            negative_weight=self.negative_weight,
            class_weight=self.class_weight,
            reduction=self.reduction,
        )


class SpreadLoss(nn.Module):
    """See `torchcaps.functional.spread_loss`. Assign to `margin` to schedule it."""

    def __init__(self, *, margin: float | Tensor, reduction: Reduction = "mean") -> None:
        super().__init__()
        self.margin, self.reduction = margin, reduction

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        return spread_loss(scores, target, margin=self.margin, reduction=self.reduction)
