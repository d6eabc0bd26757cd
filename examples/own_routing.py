"""A routing of your own, in a small network that learns scikit-learn's digits.

Run: python examples/own_routing.py
"""

import torch
from sklearn.datasets import load_digits
from torch import Tensor

from torchcaps import functional as F
from torchcaps import nn


class CosineRouting(nn.Routing):
    """Children favour the parents whose mean vote points the way of their own."""

    def build(self, in_caps: int | None, in_dim: int, out_caps: int, out_dim: int) -> None:
        """Each layer calls this on its own copy. `in_caps` is None where weights are shared."""
        if out_dim < 2:
            raise ValueError("a capsule of one component has no direction to compare")
        self.sharpness = torch.nn.Parameter(torch.ones(out_caps))

    def forward(
        self, capsules: Tensor, weight: Tensor, *, bias: Tensor | None = None, **options: Tensor
    ) -> Tensor:
        votes = F.votes(capsules, weight, **options)  # (batch, in_caps, out_caps, out_dim)
        total = (self._couple(votes)[..., None] * votes).sum(1)
        return F.squash(total if bias is None else total + bias)

    def couplings(
        self, capsules: Tensor, weight: Tensor, *, bias: Tensor | None = None, **options: Tensor
    ) -> list[Tensor]:
        """Optional: what `layer.coupling(x)` shows."""
        return [self._couple(F.votes(capsules, weight, **options))]

    def _couple(self, votes: Tensor) -> Tensor:
        cosines = torch.cosine_similarity(votes, votes.sum(1, keepdim=True), dim=-1)
        return (self.sharpness * cosines).softmax(2)


def train(steps: int = 300) -> float:
    """The accuracy on held-out digits."""
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    labels = torch.tensor(digits.target)
    routing = CosineRouting()
    network = torch.nn.Sequential(
        nn.PrimaryCaps2d(1, 4, 8, kernel_size=3),
        nn.ConvCaps2d(4, 8, 4, 8, kernel_size=2, stride=2, shared=False, routing=routing),
        nn.DenseCaps(3 * 3 * 4, 8, 10, 16, routing=routing),
    )
    optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(steps):
        batch = torch.randint(1500, (32,))
        optimiser.zero_grad()
        F.margin_loss(network(images[batch]).norm(dim=-1), labels[batch]).backward()
        optimiser.step()
    with torch.no_grad():
        predicted = network(images[1500:]).norm(dim=-1).argmax(1)
    return (predicted == labels[1500:]).float().mean().item()


if __name__ == "__main__":
    print(f"accuracy {train():.3f}")
