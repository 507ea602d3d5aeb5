"""The vector math functions, as numpy and scipy compute them."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastinfer.arguments import Array


@np.errstate(all="ignore")
def apply64(name: str, x: Array, out: Array) -> None:
    """Apply the function that numpy or scipy.special has under this name."""
    if name == "lgamma":
        # scipy overflows below the normal numbers, and keeps the sign of -inf.
        out[:] = np.where(abs(x) < 1e-300, -np.log(abs(x)), special.gammaln(x))
        out[out == -np.inf] = np.inf
    else:
        out[:] = (getattr(np, name, None) or getattr(special, name))(x)


@np.errstate(all="ignore")
def apply32(name: str, x: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """Apply numpy's function of this name."""
    out[:] = getattr(np, name)(x.astype(np.float64))


@np.errstate(all="ignore")
def polygamma(order: int, x: Array, out: Array) -> None:
    """Apply a derivative of the digamma function."""
    out[:] = special.polygamma(order, x)


@np.errstate(all="ignore")
def power(x: Array, y: Array, out: Array) -> None:
    """Raise `x` to the power `y`."""
    np.power(x, y, out=out)
