"""A user's whole script in each library: build a model, sample it and print a summary."""

import sys
from pathlib import Path

from benchmarks.mcmc_peers import problems


def with_fastinfer(shared_data, name):
    import fastinfer as fi
    from tests import reference_posteriors

    print(fi.sample(reference_posteriors.model(shared_data, name), rng=0, threads=1).summary())


def with_numpyro(shared_data, name):
    import jax
    from numpyro import enable_x64, infer

    from benchmarks.mcmc_peers import jax_models

    enable_x64()
    jax.config.update("jax_enable_compilation_cache", False)  # As it is by default.
    function, arguments = problems.load(shared_data, name)
    run = infer.MCMC(
        infer.NUTS(getattr(jax_models, function)),
        num_warmup=1000,
        num_samples=1000,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    run.run(jax.random.key(0), **arguments)
    run.print_summary()


def with_pymc(shared_data, name, sampler="pymc"):
    import arviz
    import pymc

    from benchmarks.mcmc_peers import pymc_models

    function, arguments = problems.load(shared_data, name)
    with pymc.Model():
        getattr(pymc_models, function)(**arguments)
        data = pymc.sample(
            chains=4,
            cores=1,
            nuts_sampler=sampler,
            progressbar=False,
            compute_convergence_checks=False,
        )
    print(arviz.summary(data).to_string())


def with_nutpie(shared_data, name):
    with_pymc(shared_data, name, "nutpie")


if __name__ == "__main__":
    library, folder, posterior = sys.argv[1:]
    globals()[f"with_{library}"](Path(folder), posterior)
