"""Mean-field on a logistic regression, 10,000 x 25, beside NumPyro's SVI inside one jit."""

import numpy as np
import pytest

import fastinfer as fi
from benchmarks.mcmc_peers import jax_models, problems

DATA, PRIOR_SD, STEPS = problems.logistic_data(), 2.5, 2000

pytestmark = pytest.mark.benchmark(group="mean-field, logistic 10,000 x 25")


def new_model():
    m = fi.Model()
    beta = m.param("beta", fi.dist.Normal(0, PRIOR_SD), shape=DATA["X"].shape[1])
    m.observe("y", fi.dist.Bernoulli(logit=DATA["X"] @ beta), DATA["y"])
    return m


@pytest.fixture(scope="module")
def error_in_sds():
    reference = fi.importance(new_model(), 20_000, rng=0)
    return lambda means: np.max(abs(means - reference.mean("beta")) / reference.sd("beta"))


@pytest.mark.parametrize("job", ["means", "means of a new model", "means and sds", "checked"])
def test_fastinfer(benchmark, error_in_sds, job):
    warm = new_model()

    def fit():
        model = new_model() if "new" in job else warm
        post = fi.variational(model, check=job == "checked", rng=1, threads=1)
        return post.mean("beta") if job == "means and sds" and post.sd("beta").all() else post.loc

    error = error_in_sds(benchmark.pedantic(fit, rounds=3, warmup_rounds=1))
    print(f"means within {error:.4f} sd")
    assert error < 0.05


def test_numpyro(benchmark, error_in_sds):
    import jax
    import numpyro
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    jax.config.update("jax_enable_x64", True)
    guide = autoguide.AutoDiagonalNormal(jax_models.logistic)
    svi = SVI(
        jax_models.logistic,
        guide,
        numpyro.optim.Adam(0.01),
        Trace_ELBO(),
        **DATA,
        prior_sd=PRIOR_SD,
    )
    start = svi.init(jax.random.key(0))
    run = jax.jit(lambda state: jax.lax.scan(lambda s, _: svi.update(s), state, length=STEPS)[0])
    state = benchmark.pedantic(lambda: jax.block_until_ready(run(start)), rounds=3, warmup_rounds=1)
    print(f"means within {error_in_sds(np.asarray(svi.get_params(state)['auto_loc'])):.4f} sd")
