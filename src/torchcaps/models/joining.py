"""Joining a solved linear model's margins with routed capsules, and the losses that suit that."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from torchcaps.models.base import Batch
from torchcaps.ops.targets import multi_hot, reduce_losses

UNDECIDED = 0.4  # The routed length that speaks neither for its class nor against it.
_LOSS_GAIN = 10  # from routed lengths to the logits of the loss
_SCORE_GAIN = 2  # from margins to the logits of the scores


def joined_scores(margins: Tensor, offsets: Tensor) -> Tensor:
    return (_SCORE_GAIN * margins + offsets).sigmoid()


def length_loss(lengths: Tensor, batch: Batch, multi_label: bool) -> Tensor:
    """Cross-entropy with lengths as logits. With many classes it beats the margin loss."""
    return logit_loss(_LOSS_GAIN * (lengths - UNDECIDED), batch, multi_label)


def logit_loss(logits: Tensor, batch: Batch, multi_label: bool) -> Tensor:
    """Cross-entropy."""
    present = multi_hot(batch.target, logits)
    if multi_label:
        losses = binary_cross_entropy_with_logits(logits, present, reduction="none")
    else:
        losses = -present * logits.log_softmax(1)
    return reduce_losses(losses.sum(1), present, batch.class_weight)
