"""Each peer, compiled ahead, as ``run(seed)``, which is timed, and ``draws(result)``.

All make 4 chains of 1000 + 1000 iterations in float64, one after another, at their default target
acceptance of 0.8. `draws` gives the unknowns with shape (chain, draw, element).
"""

import functools
import importlib

import numpy as np

CHAINS, WARMUP, DRAWS = 4, 1000, 1000


def stacked(arrays):
    return np.concatenate([np.reshape(each, (CHAINS, DRAWS, -1)) for each in arrays], axis=2)


def jax_sampler(make_chain, function, arguments):
    import jax
    import numpyro
    from numpyro.infer.util import initialize_model

    jax.config.update("jax_enable_x64", True)
    numpyro.enable_validation(False)
    model = getattr(importlib.import_module(f"{__package__}.jax_models"), function)
    info = initialize_model(jax.random.key(0), model, model_kwargs=arguments)
    template, unflatten = jax.flatten_util.ravel_pytree(info.param_info.z)
    chain = make_chain(lambda x: info.potential_fn(unflatten(x)))

    def from_random_start(key):
        start_key, key = jax.random.split(key)
        return chain(key, jax.random.uniform(start_key, template.shape, minval=-2, maxval=2))

    def all_chains(seed):
        return jax.lax.map(from_random_start, jax.random.split(jax.random.key(seed), CHAINS))

    compiled = jax.jit(all_chains).lower(0).compile()
    constrain = jax.jit(jax.vmap(jax.vmap(lambda x: info.postprocess_fn(unflatten(x)))))
    return (
        lambda seed: compiled(seed).block_until_ready(),
        lambda points: stacked(constrain(points).values()),
    )


def blackjax_chain(potential, dense):
    import blackjax
    import jax

    def log_density(x):
        return -potential(x)

    def chain(key, start):
        warmup_key, key = jax.random.split(key)
        warmup = blackjax.window_adaptation(
            blackjax.nuts,
            log_density,
            is_mass_matrix_diagonal=not dense,
            adaptation_info_fn=lambda *_: None,
        )
        (state, tuned), _ = warmup.run(warmup_key, start, WARMUP)
        kernel = blackjax.nuts(log_density, **tuned)

        def step(state, key):
            state, _ = kernel.step(key, state)
            return state, state.position

        return jax.lax.scan(step, state, jax.random.split(key, DRAWS))[1]

    return chain


def numpyro_chain(potential):
    import jax
    from numpyro.infer.hmc import hmc

    def chain(key, start):
        initialise, kernel = hmc(potential, algo="NUTS")

        def step(state, _):
            state = kernel(state)
            return state, state.z

        state = initialise(start, WARMUP, rng_key=key)
        return jax.lax.scan(step, state, length=WARMUP + DRAWS)[1][WARMUP:]

    return chain


def nutpie_samplers(function, arguments):
    import nutpie
    import pymc

    with pymc.Model() as model:
        getattr(importlib.import_module(f"{__package__}.pymc_models"), function)(**arguments)
    compiled = nutpie.compile_pymc_model(model)

    def run(seed, low_rank):
        return nutpie.sample(
            compiled,
            draws=DRAWS,
            tune=WARMUP,
            chains=CHAINS,
            cores=1,
            seed=seed,
            progress_bar=False,
            low_rank_modified_mass_matrix=low_rank,
            return_raw_trace=True,
        )

    def draws(trace):
        import pyarrow

        batches = [pyarrow.record_batch(batch)[WARMUP:] for batch in trace.get_arrow_trace()[0]]
        columns = (
            [batch[unknown.name].to_pylist() for batch in batches] for unknown in model.free_RVs
        )
        return stacked(columns)

    return {
        "nutpie-diagonal": (functools.partial(run, low_rank=False), draws),
        "nutpie-low-rank": (functools.partial(run, low_rank=True), draws),
    }


JAX_CHAINS = {
    "blackjax-diagonal": functools.partial(blackjax_chain, dense=False),
    "blackjax-dense": functools.partial(blackjax_chain, dense=True),
    "numpyro": numpyro_chain,
}
