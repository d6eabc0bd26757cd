"""The linear model that a head on a pretrained encoder starts from."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from torchcaps.errors import logger
from torchcaps.models.ngram_vote import NgramVote
from torchcaps.models.solving import solve_margins, view_scales

# Of more values than this, a sample of the examples is solved for. Each takes about 50 bytes.
_MOST_VALUES = 64_000_000


class Probe(nn.Module):
    """Each class's margin, from `Encoder.views` and from a text's n-grams, solved for together."""

    offsets: Tensor

    def __init__(self, views: int, width: int, ngrams: int, word_ngrams: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(views * width, classes), requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(classes), requires_grad=False)
        self.ngrams = NgramVote(ngrams, word_ngrams, classes) if ngrams else None
        self.register_buffer("offsets", torch.zeros(classes))

    def forward(self, views: Tensor, entries: Tensor | None) -> Tensor:
        """(batch, views, width) and (batch, entries) to (batch, classes)."""
        with torch.autocast(views.device.type, enabled=False):  # The views differ in few digits.
            margins = views.flatten(1) @ self.weight + self.bias
        return margins if self.ngrams is None or entries is None else margins + self.ngrams(entries)

    def fit(
        self, views: Tensor, entries: Sequence[Tensor], present: np.ndarray, *, keep: bool
    ) -> None:
        """Solve for the weights. See `Model.fit_directly`."""
        from scipy import sparse

        rows = np.random.default_rng(0).permutation(len(views))[: _MOST_VALUES // len(self.weight)]
        if len(rows) < len(views):
            logger.info(f"Solving for the probe on a sample of {len(rows):,} examples.")
        centre, present = views.mean(0), present[rows]
        centred = views[rows] - centre
        spreads = centred.square().sum(2).mean(0).sqrt().clamp(min=1e-2).tolist()
        parts, weights = list(centred.transpose(0, 1).numpy()), [self.weight]
        if self.ngrams:
            parts.insert(0, self.ngrams.fit_matrix(entries, keep=keep)[rows])
            spreads, weights = [2**0.5, *spreads], [self.ngrams.weight, *weights]
        factors = view_scales(
            [part / one for part, one in zip(parts, spreads, strict=True)], present
        )
        factors /= spreads
        blocks = [sparse.csr_matrix(part * one) for part, one in zip(parts, factors, strict=True)]
        matrix = sparse.hstack(blocks, format="csr", dtype=np.float64)

        # The solver sees centred and scaled columns, and the weights are for the plain ones.
        scales = torch.from_numpy(factors.repeat([part.shape[1] for part in parts]))[:, None]
        centre, earlier = centre.flatten(), None
        if keep:
            bias = self.bias.cpu() + centre @ self.weight.cpu()
            earlier = torch.cat([torch.cat([*weights]).cpu() / scales, bias[None]]).T.numpy()
        ngrams = len(scales) - len(centre)
        found = torch.from_numpy(solve_margins(matrix, present, earlier, ngrams)).float().T
        solved = (found[:-1] * scales).float().split([len(weight) for weight in weights])
        for weight, values in zip(weights, solved, strict=True):
            weight.copy_(values)
        self.bias.copy_(found[-1] - centre @ solved[-1])
