"""Fit the learner of experiments: the posterior mode, with a learned prior for each key."""

import math

import numpy as np
import torch
from torch import Tensor

from alphainvest.context.isolation import isolated, tensor
from alphainvest.rules.events import Floats, Ints
from alphainvest.stopping.prior import QUANTILES, WEIGHTS, Prior

_ROUNDS = 8
_SCORES = 4
_STEP_LIMIT = 0.7
# Standard deviations, for the gain, the harm, the shift and the spread in turn.
_CONSTANT_DOUBT = (0.25, 0.5, 0.15, 0.15)
"""Small, as duds end first: a young stream looks worse than it is."""
_SIZE_DOUBT = (0.1, 0.1, 0.2, 0.01)
_KEY_DOUBT = (0.8, 0.4, 0.12, 0.01)
_SIZE_EFFECT = (0.0, 0.0, 0.35, 0.0)
"""Equal effects would give 0.5, but teams plan larger tests for smaller effects."""
_KEY_CONVICTION = 2.0
"""How many coefficients' worth of evidence `_KEY_DOUBT` counts for."""
_LARGEST_Z = 12.0
_STRAY = 1e-6
"""The likelihood that any result keeps, so that one wild test cannot steer the fit."""


def fit_coefficients(rows: Floats, owners: Ints, z: Floats, progress: Floats) -> Floats:
    """What each column adds to each of the four scores.

    Each round is a step of Fisher scoring, and then one of EM for each key's prior variance, which
    shrinks the keys that say nothing.

    Args:
        rows: Each test's features.
        owners: Each column's key.
        z: Each test's last score.
        progress: Each test's last size, as a multiple of its plan.
    """
    keys = int(owners.max()) + 1
    with isolated(gradients=True):
        features = tensor(rows)
        last_z, root = tensor(np.clip(z, -_LARGEST_Z, _LARGEST_Z)), tensor(np.sqrt(progress))
        members = tensor(owners[2:, None] == np.arange(keys))
        expected = _expected(len(owners))
        fixed_variance = tensor([_CONSTANT_DOUBT, _SIZE_DOUBT]) ** 2
        usual_variance = tensor(_KEY_DOUBT) ** 2 / math.sqrt(max(keys, 1))
        key_variance = usual_variance.expand(keys, _SCORES)
        coefficients = expected.clone()
        for _ in range(_ROUNDS):
            scores = (features @ coefficients).requires_grad_()
            (slopes,) = torch.autograd.grad(_log_likelihood(scores, last_z, root).sum(), scores)
            gradients = (features[:, :, None] * slopes[:, None, :]).flatten(1)
            precision = 1 / torch.cat([fixed_variance, members @ key_variance]).flatten()
            covariance = torch.linalg.inv(gradients.T @ gradients + precision.diag())
            pull = gradients.sum(0) - precision * (coefficients - expected).flatten()
            move = (covariance @ pull).view_as(coefficients)
            largest = float((features @ move).abs().max())
            coefficients = coefficients + move * min(0.8, _STEP_LIMIT / (largest + 1e-12))

            squares = (coefficients**2 + covariance.diag().view_as(coefficients))[2:]
            evidence = members.T @ squares + _KEY_CONVICTION * usual_variance
            key_variance = evidence / (members.sum(0)[:, None] + _KEY_CONVICTION)
        return coefficients.numpy()


def _expected(columns: int) -> Tensor:
    """The coefficients before any test has ended, which give the default prior."""
    usual = Prior()
    null = 1 - usual.gain - usual.harm
    expected = np.zeros((columns, _SCORES))
    expected[0] = np.log([usual.gain / null, usual.harm / null, usual.shift, usual.spread])
    expected[1] = _SIZE_EFFECT
    return tensor(expected)


def _log_likelihood(scores: Tensor, z: Tensor, root: Tensor) -> Tensor:
    """Of each test's last score. How it came to be stopped there only adds a constant."""
    gain, harm, shift, spread = scores.clamp(-15, 15).exp().T
    means = (shift * root)[:, None] * (spread.clamp(max=3)[:, None] * tensor(QUANTILES)).exp()
    # Each size stands for those around it, so it is blurred over the gap to the next.
    variances = 1 + (0.25 * spread[:, None] * means) ** 2
    heights = tensor(WEIGHTS) / variances.sqrt()

    def density(signed: Tensor) -> Tensor:
        exponents = -((signed[:, None] - means) ** 2) / (2 * variances)
        return torch.sum(heights * exponents.exp(), dim=1)

    mixed = (-(z**2) / 2).exp() + gain * density(z) + harm * density(-z)
    return torch.log(mixed / (1 + gain + harm) + _STRAY)
