"""Whether capsules help on some data: against uniform couplings, and against ordinary models."""

from torchcaps.experiments.compare.api import compare

__all__ = ["compare"]
