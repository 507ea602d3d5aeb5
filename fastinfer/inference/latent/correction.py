"""Draws of the latents at each of many parameter values, and the error of Laplace's integral."""

from __future__ import annotations

import math

import numpy as np

from fastinfer.arguments import Array
from fastinfer.distributions import variates
from fastinfer.inference.latent.accuracy import reference_nodes
from fastinfer.inference.latent.blocks import GaussHermite, Importance, squares_by_block
from fastinfer.inference.latent.marginal import Marginal
from fastinfer.inference.latent.mode import Mode

REPEATS = 2
_FEWEST_DRAWS, _MOST_DRAWS = 16, 128
# Noise of this sd in each log weight costs about a third of the effective draws.
_LOUDEST = 0.6
# With quadrature to give the ratio, half of the draws can afford to look this much further out.
_WIDER = 2.0
_CHUNK = 1 << 16


class Correction:
    """The ratio of the integral over the latents to Laplace's value for it.

    Small blocks get it by quadrature. For others an unbiased estimate keeps importance sampling of
    the parameters exact. Draws of the latents come from resampling within each block.

    Attributes
    ----------
    measurable : bool
        False if the estimate would be too noisy to use, and the ratio is taken as 1.
    """

    def __init__(self, marginal: Marginal, centre: Mode, rng: np.random.Generator) -> None:
        self.rng, self.joint = rng, centre.joint
        self.draws, self.measurable = REPEATS, True
        self._rule: GaussHermite | None = None
        if self.joint.is_quadratic:
            return
        if marginal.rules:
            self._rule, self.draws = GaussHermite(centre, reference_nodes(marginal, 2e4)), 48
            return
        wanted = 256 * (Importance(centre, 256, rng).value_error / _LOUDEST) ** 2
        self.measurable = wanted <= _MOST_DRAWS
        self.draws = 2 * math.ceil(max(wanted * self.measurable, _FEWEST_DRAWS) / 2)

    @property
    def chunk(self) -> int:
        """How many modes to take at once."""
        return max(_CHUNK // (self.draws * self.joint.size), 1)

    @np.errstate(all="ignore")
    def at(self, modes: list[Mode]) -> tuple[Array, Array]:
        """For each mode, `REPEATS` draws of the latents and the log of the ratio."""
        noise = variates.normal(self.rng, (len(modes), self.joint.size, self.draws // 2))
        if self._rule:
            noise[..., ::2] *= _WIDER
        noise = np.concatenate([noise, -noise], axis=2)
        latents = _placed(modes, noise)
        if self.joint.is_quadratic:
            return latents, np.zeros(len(modes))
        logs = self._log_ratios(modes, latents, noise)
        if self._rule:
            nodes = np.broadcast_to(
                self._rule.standard_nodes, (len(modes), *self._rule.standard_nodes.shape)
            )
            terms = (
                self._log_ratios(modes, _placed(modes, nodes), nodes)
                + self._rule.log_weights[:, None]
            )
            logs[..., :-1] -= self._log_widening(noise)
        else:
            terms = logs - math.log(self.draws)
        tops = terms.max(axis=1)
        totals = np.sum(tops + np.log(np.exp(terms - tops[:, None]).sum(axis=1)), axis=1)
        ratios = (totals - [mode.height for mode in modes]) * self.measurable
        sums = np.cumsum(np.exp(logs - logs.max(axis=1, keepdims=True)), axis=1)
        return self._resampled(latents, sums), np.where(np.isnan(ratios), -np.inf, ratios)

    def _log_ratios(self, modes: list[Mode], latents: Array, noise: Array) -> Array:
        """Of each block's density to the normal one, shape (modes, draws, blocks + 1)."""
        thetas = np.repeat([mode.theta for mode in modes], latents.shape[1], axis=0)
        points = np.hstack([thetas, latents.reshape(len(thetas), -1)])
        logs = self.joint.by_block.map(points, threads=1)[0].reshape(*latents.shape[:2], -1)
        logs[..., :-1] += 0.5 * squares_by_block(self.joint, noise)
        return np.where(np.isnan(logs), -np.inf, logs)

    def _log_widening(self, noise: Array) -> Array:
        """The log ratio, up to a constant, of the mixture with a wider normal to the normal."""
        gain = 0.5 * (1 - _WIDER**-2) * squares_by_block(self.joint, noise)
        return np.asarray(np.log1p(np.exp(gain - self.joint.block_sizes * math.log(_WIDER))))

    def _resampled(self, latents: Array, sums: Array) -> Array:
        levels = variates.uniform(self.rng, (len(sums), REPEATS, 1, sums.shape[2]))
        chosen = np.sum(sums[:, None, :-1] < levels * sums[:, None, -1:], axis=2)
        return np.take_along_axis(latents, chosen[..., self.joint.block_of], axis=1)


def _placed(modes: list[Mode], noise: Array) -> Array:
    """Standard points (modes, latents, draws) put around each mode: (modes, draws, latents)."""
    pairs = zip(modes, noise, strict=True)
    return np.array([mode.factor.solve(z, half=True).T + mode.u for mode, z in pairs])
