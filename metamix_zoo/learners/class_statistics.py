"""Class means and a shared covariance of features, and the linear head that they define."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_DRIFT_RIDGE = 0.3
_LEAST_SHRINKAGE = 0.1
_NEVER = -1e6  # as a bias; stored weights are finite


class ClassStatistics(nn.Module):
    counts: Tensor
    means: Tensor
    scatter: Tensor

    def __init__(self, num_classes: int, num_features: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(num_classes))
        self.register_buffer("means", torch.zeros(num_classes, num_features))
        self.register_buffer("scatter", torch.zeros(num_features, num_features))

    def add(self, features: Tensor, labels: Tensor) -> None:
        """The same as if these and all earlier examples had been added together."""
        members = F.one_hot(labels, len(self.counts)).T.to(features.dtype)
        counts = members.sum(1)
        means = members @ features / counts.clamp(min=1)[:, None]
        share = counts / (self.counts + counts).clamp(min=1)
        shift, within = means - self.means, features - means[labels]
        self.scatter += within.T @ within + (shift.T * self.counts * share) @ shift
        self.means += share[:, None] * shift
        self.counts += counts

    def forget(self, classes: list[int]) -> None:
        before = self.counts.sum().clamp(min=1)
        self.counts[classes] = 0
        self.scatter *= self.counts.sum() / before

    def follow_drift(self, before: Tensor, after: Tensor) -> None:
        """Move everything by the affine map that best takes some images' old features to new."""
        centre, change = before.mean(0), after - before
        inputs, targets = before - centre, change - change.mean(0)
        gram = inputs.T @ inputs
        linear = torch.linalg.solve(gram + _DRIFT_RIDGE * _like_identity(gram), inputs.T @ targets)
        unexplained = targets - inputs @ linear
        self.means += (self.means - centre) @ linear + change.mean(0)
        moved = linear + torch.eye(len(linear), device=linear.device)
        self.scatter.copy_(moved.T @ self.scatter @ moved)
        self.scatter += unexplained.T @ unexplained * (self.counts.sum() / len(before))

    def head(self, *, cosine: bool = False) -> tuple[Tensor, Tensor]:
        """Weights and biases of linear discriminant analysis with equal priors.

        With few examples the covariance is mostly shrunk away, which leaves the nearest mean.
        Corruptions pull features towards the centre, and so towards the classes that lie near it.
        With `cosine` only the whitened angle about the centre counts, which that pull leaves alone.
        """
        known, examples = self.counts > 0, self.counts.sum()
        covariance = self.scatter / examples
        shrinkage = (len(covariance) / (len(covariance) + examples)).clamp(min=_LEAST_SHRINKAGE)
        covariance = covariance.lerp(_like_identity(covariance), shrinkage)
        centre = self.means[known].mean(0)
        weight = torch.linalg.solve(covariance, (self.means - centre).T).T * known[:, None]
        without_examples = torch.where(known, 0, _NEVER)
        if not cosine:
            return weight, without_examples - (weight * (self.means + centre)).sum(1) / 2
        distances = (weight * (self.means - centre)).sum(1).clamp(min=1e-12).sqrt()
        weight = weight * (distances[known].mean() / distances)[:, None]
        return weight, without_examples - weight @ centre


def _like_identity(matrix: Tensor) -> Tensor:
    """The multiple of the identity with the same trace, and never zero."""
    return matrix.diagonal().mean().clamp(min=1e-8) * torch.eye(len(matrix), device=matrix.device)
