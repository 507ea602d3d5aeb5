"""Mean-field as one would write it for speed in numpy and in JAX, on grids with even sides."""

import functools

import numpy as np


def numpy_mean_field(field, coupling, sweeps):
    height, width = field.shape
    means = np.pad(np.tanh(field), 1)

    def quarter(row, column):
        return means[1 + row : 1 + row + height : 2, 1 + column : 1 + column + width : 2][
            : height // 2, : width // 2
        ]

    for _ in range(sweeps):
        for row, column in ((0, 0), (1, 1), (0, 1), (1, 0)):
            total = quarter(row - 1, column) + quarter(row + 1, column)
            total += quarter(row, column - 1)
            total += quarter(row, column + 1)
            total *= coupling
            total += field[row::2, column::2]
            quarter(row, column)[...] = np.tanh(total, out=total)
    return means[1:-1, 1:-1]


@functools.cache
def jax_mean_field(activation="tanh"):
    """A jitted (field, coupling, tol, max_sweeps) -> means, the four sublattices stored apart."""
    import jax
    import jax.numpy as jnp

    update = jnp.tanh if activation == "tanh" else functools.partial(jax.nn.softmax, axis=-1)

    def shifted(values, axis, by):
        widths = [(0, 0, 0)] * values.ndim
        widths[axis] = (by, -by, 0)
        return jax.lax.pad(values, jnp.zeros((), values.dtype), widths)

    def sweep(fields, coupling, means):
        _, b, c, _ = means
        a = update(fields[0] + coupling * (b + shifted(b, 1, 1) + c + shifted(c, 0, 1)))
        d = update(fields[3] + coupling * (c + shifted(c, 1, -1) + b + shifted(b, 0, -1)))
        b = update(fields[1] + coupling * (a + shifted(a, 1, -1) + d + shifted(d, 0, 1)))
        c = update(fields[2] + coupling * (d + shifted(d, 1, 1) + a + shifted(a, 0, -1)))
        return a, b, c, d

    @functools.partial(jax.jit, static_argnames="tol")
    def solve(field, coupling, tol, max_sweeps):
        fields = [field[row::2, column::2] for row in (0, 1) for column in (0, 1)]

        def step(carry):
            count, _, means = carry
            new = sweep(fields, coupling, means)
            moves = [jnp.abs(a - b).max() for a, b in zip(new, means, strict=True)]
            return count + 1, (jnp.stack(moves).max() >= tol) if tol else True, new

        start = (0, True, tuple(map(update, fields)))
        count, _, means = jax.lax.while_loop(lambda c: (c[0] < max_sweeps) & c[1], step, start)
        rows = [jnp.stack(means[:2], axis=2), jnp.stack(means[2:], axis=2)]
        return jnp.stack(rows, axis=1).reshape(field.shape), count

    return lambda *arguments: jax.block_until_ready(solve(*arguments))
