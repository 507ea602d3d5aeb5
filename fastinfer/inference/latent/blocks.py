"""Integrating each independent block of latents over nodes placed around its mode."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from fastinfer.arguments import Array
from fastinfer.distributions import variates
from fastinfer.expr import Function
from fastinfer.inference.latent.cholesky import Indices
from fastinfer.inference.latent.joint import Joint
from fastinfer.inference.latent.mode import Mode

# Nodes are evaluated in chunks that hold about this many numbers.
_CHUNK = 1 << 16


@functools.cache
def hermite_rule(count: int) -> tuple[Array, Array]:
    """Nodes and log weights for the mean of a function of a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights) - np.log(weights.sum())


class Nodes:
    """Points around a mode, each with its share of each block's integral, whose log is `value`."""

    mode: Mode
    count: int
    shares: Array
    value: float

    def _offsets(self, span: slice) -> Array:
        """The offsets of these nodes from the mode, as rows."""
        raise NotImplementedError

    def _chunks(self, width: int) -> Iterator[slice]:
        step = 2 * max(_CHUNK // (2 * width * len(self.mode.joint.pattern.rows)), 2)
        return (slice(start, min(start + step, self.count)) for start in range(0, self.count, step))

    def _points(self, offsets: Array, *more: Array) -> Array:
        theta = np.broadcast_to(self.mode.theta, (len(offsets), len(self.mode.theta)))
        return np.concatenate([theta, self.mode.u + offsets, *more], axis=1)

    def _weighted(
        self, function: Function, width: int, all_shares: Array | None = None
    ) -> Iterator[tuple[slice, tuple[Array, ...]]]:
        """`function` at the nodes with their shares. A node of no weight may overflow: it moves."""
        for span in self._chunks(width):
            shares = (self.shares if all_shares is None else all_shares)[span]
            offsets = self._offsets(span) * (shares[:, self.mode.joint.block_of] > 1e-100)
            yield span, function.map(self._points(offsets, shares), threads=1)


class Sampled(Nodes):
    """Random nodes; `value_error` is the standard error of `value`."""

    value_error: float

    def gradients(self, batches: int) -> Array:
        """The gradient in theta from each batch of nodes on its own.

        The nodes move with the mode, and stretch by -inverse(H) dH / 2. Neither changes the mean,
        and together they leave no noise at all where the latents are normal.
        """
        mode, pattern, size = self.mode, self.mode.joint.pattern, self.count // batches
        shares = self.shares.reshape(batches, size, -1)
        shares = (shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)).reshape(
            self.count, -1
        )
        totals = np.zeros((batches, len(mode.theta)))
        stretches = np.tile(mode.factor.inverse, (batches, 1))
        for span, (in_theta, in_u) in self._weighted(mode.joint.block_slopes, 1, shares):
            members = 1.0 * (
                np.arange(span.start, span.stop) // size == np.arange(batches)[:, None]
            )
            totals += members @ (in_theta + in_u @ mode.drift)
            pulls, offsets = (
                mode.factor.solve(in_u.T),
                np.ascontiguousarray(self._offsets(span).T),
            )
            pairs = pulls[pattern.rows] * offsets[pattern.columns]
            pairs += pulls[pattern.columns] * offsets[pattern.rows]
            stretches += 0.5 * members @ pairs.T
        return np.asarray(totals + mode.pattern_weights(stretches.T).T @ mode.changes)


class BlockIntegral(Nodes):
    """The integral over the latents from nodes u = mode + C xi, where C C' = inverse(H).

    A subclass gives the standard points xi and the log weight of each node.
    """

    def __init__(self, mode: Mode, log_weights: Array) -> None:
        self.mode, self.log_weights, self.count = mode, log_weights, len(log_weights)
        joint = mode.joint
        logs = np.empty((self.count, len(joint.block_sizes) + 1))
        for span in self._chunks(1):
            logs[span] = joint.by_block.map(self._points(self._offsets(span)), threads=1)[0]
            logs[span, :-1] += 0.5 * self._squares(span)
        logs += log_weights[:, None]
        logs[np.isnan(logs)] = -np.inf
        with np.errstate(all="ignore"):
            tops = logs.max(axis=0)
            self.shares = np.exp(logs - tops, out=logs)
            totals = self.shares.sum(axis=0)
            self.shares /= totals
            self.parts = tops + np.log(totals)
        self.value = float(self.parts.sum()) + mode.log_volume

    def _squares(self, span: slice) -> Array:
        """|xi|^2 within each block, for these nodes."""
        raise NotImplementedError

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient as the mean score, and the Hessian by Louis's (1982) identity."""
        size = len(self.mode.theta)
        means, hessian, centre = 0.0, np.zeros((size, size)), None
        for span, (scores, bends) in self._weighted(self.mode.joint.block_scores, size + 1):
            # Scores are taken from those of one node, or their variance would cancel away.
            centre = (
                scores[np.argmax(self.shares[span].sum(axis=1))].copy()
                if centre is None
                else centre
            )
            scores -= centre
            weighted = self.shares[span, :, None] * scores
            means = means + weighted.sum(axis=0)
            hessian += bends.sum(axis=0) + weighted.reshape(-1, size).T @ scores.reshape(-1, size)
        assert isinstance(means, np.ndarray)
        return (means + centre).sum(axis=0), hessian - means.T @ means


class GaussHermite(BlockIntegral):
    """Adaptive Gauss-Hermite quadrature with `nodes` along each axis of each block."""

    def __init__(self, mode: Mode, nodes: int) -> None:
        joint = mode.joint
        self.nodes, self.axes = nodes, int(joint.block_sizes.max())
        self._axis_of = _ranks_within(joint.block_of, joint.block_sizes)
        self._root = mode.factor.solve(np.eye(self.axes)[self._axis_of], half=True)
        points, log_weights = hermite_rule(nodes)
        grid = np.indices((nodes,) * self.axes).reshape(self.axes, -1).T
        self._grid = points[grid]
        super().__init__(mode, log_weights[grid].sum(axis=1))

    def _offsets(self, span: slice) -> Array:
        return np.asarray(self._grid[span] @ self._root.T)

    def _squares(self, span: slice) -> Array:
        return np.cumsum(self._grid[span] ** 2, axis=1)[:, self.mode.joint.block_sizes - 1]

    @functools.cached_property
    def standard_nodes(self) -> Array:
        """The points xi, shape (latents, nodes)."""
        return np.ascontiguousarray(self._grid.T[self._axis_of])

    def gradient(self) -> Array:
        """The gradient of the integral itself, from nodes that move with the mode."""
        slopes = (parts for _, parts in self._weighted(self.mode.joint.block_slopes, 1))
        totals = [
            in_theta.sum(axis=0) + in_u.sum(axis=0) @ self.mode.drift for in_theta, in_u in slopes
        ]
        return np.asarray(np.sum(totals, axis=0))

    def exact_gradient(self) -> Array:
        """The gradient of this very rule, whose nodes also stretch as H changes."""
        mode, joint = self.mode, self.mode.joint
        total, moments = np.zeros(len(mode.theta)), np.zeros((joint.size, self.axes))
        for span, (in_theta, in_u) in self._weighted(joint.block_slopes, 1):
            total += in_theta.sum(axis=0) + in_u.sum(axis=0) @ mode.drift
            moments += in_u.T @ self._grid[span]
        root, moments = self._by_block(self._root), self._by_block(moments)
        # C is upper triangular, so it changes by -C triu(C' dH C), with half of the diagonal.
        pull = np.triu(root.mT @ moments)
        pull = pull + np.triu(pull, 1).mT + np.eye(self.axes)
        rows, columns = joint.pattern.rows, joint.pattern.columns
        matrix = (root @ pull @ root.mT)[
            joint.block_of[rows], self._axis_of[rows], self._axis_of[columns]
        ]
        return np.asarray(total + mode.pattern_weights(matrix) @ mode.changes)

    def _by_block(self, rows: Array) -> Array:
        joint = self.mode.joint
        blocks = np.zeros((len(joint.block_sizes), self.axes, self.axes))
        blocks[joint.block_of, self._axis_of] = rows
        return blocks


def _ranks_within(block_of: Indices, sizes: Indices) -> Indices:
    order, ranks = np.argsort(block_of, kind="stable"), np.empty_like(block_of)
    ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks


def squares_by_block(joint: Joint, noise: Array) -> Array:
    """From noise (..., latents, draws), its sum of squares in each block (..., draws, blocks)."""
    order, sizes = np.argsort(joint.block_of, kind="stable"), joint.block_sizes
    squares = np.square(noise.mT)[..., order]
    return np.asarray(np.add.reduceat(squares, np.cumsum(sizes) - sizes, axis=-1))


class Importance(BlockIntegral, Sampled):
    """Importance sampling of each block from Laplace's normal, in pairs of opposite draws."""

    def __init__(self, mode: Mode, draws: int, rng: np.random.Generator | int) -> None:
        joint = mode.joint
        noise = variates.normal(rng, (joint.size, draws // 2))
        self._halves = mode.factor.solve(noise, half=True).T
        self._pair_squares = squares_by_block(joint, noise)
        super().__init__(mode, np.full(draws, -np.log(draws)))
        pairs = self.shares[::2] + self.shares[1::2]
        self.value_error = float(np.sqrt(np.sum(np.square(pairs - 2 / draws))))
        #: The effective number of pairs of draws in the block that has fewest.
        self.least_effective_pairs = float(1 / np.square(pairs).sum(axis=0).max())

    def _offsets(self, span: slice) -> Array:
        offsets = np.repeat(self._halves[span.start // 2 : span.stop // 2], 2, axis=0)
        offsets[1::2] *= -1
        return offsets

    def _squares(self, span: slice) -> Array:
        return np.repeat(self._pair_squares[span.start // 2 : span.stop // 2], 2, axis=0)
