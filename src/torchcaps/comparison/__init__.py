"""Whether capsules help on some data: against uniform couplings, and against ordinary models."""

from torchcaps.comparison.api import compare

__all__ = ["compare"]
