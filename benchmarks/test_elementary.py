"""The vector functions on 8,192 values in the cache, beside numpy and scipy."""

import numpy as np
import pytest
from scipy import special

from fastinfer._kernels import elementary

RNG = np.random.default_rng(0)
REAL, POSITIVE, SHARES = RNG.normal(0, 3, 8192), RNG.lognormal(1, 1.5, 8192), RNG.random(8192)
PEERS = {
    "exp": (np.exp, REAL),
    "expm1": (np.expm1, REAL),
    "log": (np.log, POSITIVE),
    "log1p": (np.log1p, POSITIVE),
    "tanh": (np.tanh, REAL),
    "lgamma": (special.gammaln, POSITIVE),
    "erf": (special.erf, REAL),
    "erfcx": (special.erfcx, POSITIVE),
    "ndtr": (special.ndtr, REAL),
    "log_ndtr": (special.log_ndtr, REAL),
    "ndtri": (special.ndtri, SHARES),
}
OUT = np.empty(8192)
JOBS = {
    **{name: ((elementary.apply64, name, x), (peer, x)) for name, (peer, x) in PEERS.items()},
    "digamma": ((elementary.polygamma, 0, POSITIVE), (special.digamma, POSITIVE)),
    "trigamma": ((elementary.polygamma, 1, POSITIVE), (special.zeta, 2, POSITIVE)),
    "pow": ((elementary.power, POSITIVE, REAL), (np.power, POSITIVE, REAL)),
}


@pytest.mark.parametrize("library", ["fastinfer", "peer"])
@pytest.mark.parametrize("name", JOBS)
def test_function(benchmark, name, library):
    function, *arguments = JOBS[name][library == "peer"]
    benchmark.group = name
    benchmark.pedantic(function, (*arguments, OUT), rounds=100)
