"""A million variates, beside numpy's Generator. Both sides allocate their result."""

import numpy as np
import pytest

from fastinfer.distributions import variates

COUNT = 1_000_000
VARIED = np.random.default_rng(0).lognormal(1.5, 1.5, COUNT)
JOBS = {
    "normal": ("normal", 1.0, 2.0),
    "exponential": ("exponential", 2.0),
    "gamma 0.001": ("gamma", 0.001, 2.0),
    "gamma 0.5": ("gamma", 0.5, 2.0),
    "gamma 2.5": ("gamma", 2.5, 2.0),
    "gamma 100": ("gamma", 100.0, 2.0),
    "gamma varied": ("gamma", VARIED, 2.0),
    "beta 0.5 0.5": ("beta", 0.5, 0.5),
    "beta 2 5": ("beta", 2.0, 5.0),
    "poisson 0.5": ("poisson", 0.5),
    "poisson 4": ("poisson", 4.0),
    "poisson 20": ("poisson", 20.0),
    "poisson 30": ("poisson", 30.0),
    "poisson 1e9": ("poisson", 1e9),
    "poisson varied": ("poisson", VARIED),
    "binomial 10 0.3": ("binomial", 10, 0.3),
    "binomial 1000 0.3": ("binomial", 1000, 0.3),
}


@pytest.mark.parametrize("library", ["fastinfer", "numpy"])
@pytest.mark.parametrize("job", JOBS)
def test_variates(benchmark, job, library):
    law, *parameters = JOBS[job]
    rng = np.random.default_rng(0)
    benchmark.group = job
    if library == "fastinfer":
        call, arguments = getattr(variates, law), (rng, (COUNT,), *parameters)
    else:
        call, arguments = getattr(rng, law), (*parameters, COUNT)
    assert benchmark.pedantic(call, arguments, rounds=5, warmup_rounds=1).shape == (COUNT,)
