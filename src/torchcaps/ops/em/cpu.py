"""EM routing on the CPU. No votes are stored: only couplings, a sixteenth of their size.

Both steps meet the votes through two sweeps. `quadratic` evaluates a parent's quadratic function
at each of its votes: a log density. `moments` sums the votes and their squares under given
weights. Each is the other's gradient, so backward makes the same sweeps in reverse. The votes'
gradient from either is linear in the vote, so `finish` adds up all iterations' before it does the
two products that give the gradients of poses and weights.

Sweeps work on votes less a nearby mean, since in float32 a small variance would not survive
E[V^2] - E[V]^2. What is done once per parent is left to PyTorch, here, on tensors of shape
(batch, windows, groups, 16 or 1, LANES), where a group is LANES parent types.
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from torchcaps.ops.em import cpu_kernels as kernels
from torchcaps.ops.em.problem import ABSENT, POSE, PSEUDO_COUNT, EMSettings, Operands, Wiring
from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import address, task_count
from torchcaps.ops.kernels.simd import LANES


class Router:
    """One call of the operator, forward or backward. Arguments are those of `reference.route`."""

    def __init__(self, operands: Operands, wiring: Wiring, settings: EMSettings) -> None:
        poses, activations, weight, beta_a, beta_u = operands
        self.batch, positions, types = activations.shape
        self.matrices, self.out_caps = weight.shape[:2]
        self.poses, self.wiring, self.settings = poses, wiring, settings
        (windows, self.offsets), self.groups = wiring.places.shape, -(-self.out_caps // LANES)
        self.grid, self.children = (self.batch, windows, self.groups), self.offsets * types
        self.blocks = self.batch * windows * self.groups
        self.beta_a, self.beta_u = (self._to_lanes(beta[:, None]) for beta in (beta_a, beta_u))
        self.norm = wiring.norm[:, :, None, None, None]
        lanes = self._to_lanes(weight.flatten(2)).transpose(0, 1)
        tensors = (poses, activations, lanes, wiring.coordinates, wiring.places, wiring.slots)
        sizes = (positions, types, windows, self.offsets, self.groups, self.matrices)
        self.common: list[Tensor | int] = [*(tensor.contiguous() for tensor in tensors), *sizes]

    def forward(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Poses and activations, then each iteration's couplings, Gaussians and N_j."""
        iterations = self.settings.iterations
        couplings = workspace.empty(iterations, *self.grid, self.children, LANES)
        gaussians = workspace.empty(iterations, 2, *self.grid, POSE, LANES)
        amounts = workspace.empty(iterations, *self.grid, 1, LANES)
        spare = self._to_lanes(torch.ones_like(self.wiring.prior[0, :, None])) == 0
        absent = ((self.norm == 0) | spare).float() * ABSENT
        prior = self._to_lanes(self.wiring.prior.T).repeat(1, self.children // self.matrices, 1)
        torch.add(absent, prior, out=couplings[0])
        shift = zeros = workspace.zeros(*self.grid, POSE, LANES)
        for step, inverse_temperature in enumerate(self.settings.schedule()):
            self._softmax(couplings[step], None, None)
            data, sums, squares = self._moments(couplings[step], shift)
            amounts[step], share = data, 1 / (data + PSEUDO_COUNT)
            # Seen from the centre, the vote of zero lies at `shift`.
            moved = sums.add_(shift, alpha=PSEUDO_COUNT).mul_(share)
            squares.addcmul_(shift, shift, value=PSEUDO_COUNT).mul_(share)
            squares.addcmul_(moved, moved, value=-1).clamp_(min=0)
            variance = torch.add(squares, self.settings.variance_floor, out=gaussians[step, 1])
            shift = torch.sub(shift, moved, out=gaussians[step, 0])  # minus the mean
            log_sigma, evidence = self._evidence(variance, data, inverse_temperature)
            if step + 1 < iterations:
                peak = logsigmoid(evidence) - log_sigma + absent
                self._quadratic(couplings[step + 1], shift, peak, zeros, -0.5 / variance)
        activations = self._from_lanes(evidence.sigmoid())[..., 0]
        return self._from_lanes(-shift), activations, couplings, gaussians, amounts

    def backward(
        self, grad_poses: Tensor, grad_out: Tensor, couplings: Tensor, *state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Gradients of poses, activations, weight, beta_a and beta_u."""
        gaussians, amounts = state
        grad_activations = workspace.zeros(*self.poses.shape[:3])
        grad_beta_a, grad_beta_u = torch.zeros_like(self.beta_a), torch.zeros_like(self.beta_u)
        terms: list[Tensor] = []
        later: Tensor | None = None  # the gradient of the logits that this iteration led to
        for step, inverse_temperature in reversed(list(enumerate(self.settings.schedule()))):
            (shift, variance), data = gaussians[step], amounts[step]
            log_sigma, evidence = self._evidence(variance, data, inverse_temperature)
            precision, share = variance.reciprocal(), 1 / (data + PSEUDO_COUNT)
            # `grad_log` is the gradient of ln a_j, and `grad_sigma` that of ln sigma_jh.
            if later is None:
                grad_mean, squares = self._to_lanes(grad_poses), None
                grad_log = self._to_lanes(grad_out[..., None]) * evidence.sigmoid()
            else:
                grad_log, sums, squares = self._moments(later, shift)
                grad_mean, slope = sums.mul_(precision), -precision
                terms += [later, slope * shift, slope]
            grad_cost = -inverse_temperature * grad_log * (-evidence).sigmoid()
            grad_sigma = grad_cost * data * self.norm
            grad_beta_a -= grad_cost.sum((0, 1))
            grad_beta_u += POSE * grad_sigma.sum((0, 1))
            if squares is not None:  # The density depends on sigma in its peak and its width.
                grad_sigma = torch.addcmul(grad_sigma - grad_log, squares, precision)
            # The gradient of r_ij is a quadratic function of the vote, and the vote's is its slope.
            slope = (grad_sigma * share) * precision
            linear, square = grad_mean * share, slope / 2
            constant = grad_cost * (POSE * self.beta_u + log_sigma) * self.norm
            constant -= (square * (variance - self.settings.variance_floor)).sum(3, keepdim=True)
            terms += [couplings[step], torch.addcmul(linear, slope, shift), slope]
            later = workspace.empty(*couplings.shape[1:])
            self._quadratic(later, shift, constant, linear, square)
            self._softmax(later, couplings[step], grad_activations)
        grad_children, grad_weight = self._finish(terms)
        betas = (self._from_lanes(grad)[:, 0] for grad in (grad_beta_a, grad_beta_u))
        return grad_children, grad_activations, grad_weight, next(betas), next(betas)

    def _evidence(
        self, variance: Tensor, data: Tensor, inverse_temperature: float
    ) -> tuple[Tensor, Tensor]:
        """The sum of ln sigma_jh, and the logit of a_j."""
        log_sigma = variance.log().sum(3, keepdim=True) / 2
        cost = (POSE * self.beta_u + log_sigma) * data * self.norm
        return log_sigma, inverse_temperature * (self.beta_a - cost)

    def _quadratic(self, table: Tensor, *coefficients: Tensor) -> None:
        packed = [tensor.contiguous() for tensor in coefficients]
        kernels.quadratic(self.blocks, *self.common, table, *packed)

    def _moments(self, table: Tensor, shift: Tensor) -> list[Tensor]:
        sums = [workspace.empty(*self.grid, rows, LANES) for rows in (1, POSE, POSE)]
        kernels.moments(self.blocks, *self.common, table, shift, *sums)
        return sums

    def _softmax(self, table: Tensor, couplings: Tensor | None, grad: Tensor | None) -> None:
        rows = self.wiring.places.new_empty(self.batch, self.offsets * self.groups)
        kernels.softmax(self.batch, *self.common, table, couplings, grad, rows)

    def _finish(self, terms: list[Tensor]) -> tuple[Tensor, Tensor]:
        tasks, terms = task_count(self.batch), [term.contiguous() for term in terms]
        grad_poses = workspace.zeros(*self.poses.shape)
        grad_weight = workspace.zeros(tasks, self.groups, self.matrices, POSE, LANES)
        kernels.finish(
            tasks,
            *self.common,
            torch.tensor([address(term) for term in terms], device="cpu"), len(terms) // 3,
            grad_poses, grad_weight, workspace.empty(tasks, 2, POSE, LANES), self.batch, tasks,
        )  # fmt: skip
        grad_weight = self._from_lanes(grad_weight.sum(0).transpose(0, 1))
        return grad_poses, grad_weight.unflatten(2, self.poses.shape[-2:])

    def _to_lanes(self, tensor: Tensor) -> Tensor:
        """From (..., out_caps, rows) to (..., groups, rows, LANES), with zeros in spare lanes."""
        padded = pad(tensor, (0, 0, 0, self.groups * LANES - self.out_caps))
        return padded.unflatten(-2, (self.groups, LANES)).mT.contiguous()

    def _from_lanes(self, lanes: Tensor) -> Tensor:
        """The reverse of `_to_lanes`."""
        plain = lanes.mT.flatten(-3, -2)[..., : self.out_caps, :]
        return plain.clone(memory_format=torch.contiguous_format)
