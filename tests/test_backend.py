"""Our densities inside other libraries, and theirs inside ours."""

import ctypes
import os
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import emcee
import numpy as np
import pytest
import scipy.optimize
from scipy import LowLevelCallable

import fastinfer as fi

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 2))
Y = X @ [1.0, -2.0] + rng.normal(size=60)
PRECISION = X.T @ X + np.eye(2)
MEAN, SD = np.linalg.solve(PRECISION, X.T @ Y), np.sqrt(np.diag(np.linalg.inv(PRECISION)))

C_CALLER = """
typedef int (*density)(const double *x, double *logp, double *grad, void *workspace);

int climb(density f, void *workspace, double *x, int steps) {
    double logp, grad[2];
    for (; steps; steps--) {
        if (f(x, &logp, grad, workspace)) return 1;
        x[0] += 0.01 * grad[0], x[1] += 0.01 * grad[1];
    }
    return 0;
}
"""


def regression():
    m = fi.Model()
    m.observe("y", fi.dist.Normal(X @ m.param("beta", fi.dist.Normal(0, 1), shape=2), 1), Y)
    return m


def assert_is_the_posterior(mean, sd):
    np.testing.assert_allclose(mean, MEAN, atol=0.15 * SD.min())
    np.testing.assert_allclose(sd, SD, rtol=0.1)


def test_scipy_optimizes_our_density():
    density = regression().compile()
    found = scipy.optimize.minimize(
        lambda x: tuple(-part for part in density.value_and_grad(x)),
        np.zeros(2),
        jac=True,
        hess=lambda x: -density.hessian(x),
        method="trust-exact",
    )
    np.testing.assert_allclose(found.x, MEAN, rtol=1e-6)


def test_emcee_samples_our_density():
    sampler = emcee.EnsembleSampler(64, 2, regression().compile().logp, vectorize=True)
    state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(emcee.State(MEAN + 0.1 * rng.normal(size=(64, 2)), random_state=state), 600)
    draws = sampler.get_chain(discard=100, flat=True)
    assert_is_the_posterior(draws.mean(axis=0), draws.std(axis=0))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_calls_our_function_pointer_from_several_threads(tmp_path):
    library = tmp_path / f"caller{sysconfig.get_config_var('SHLIB_SUFFIX')}"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=C_CALLER.encode(), check=True
    )
    climb = ctypes.CDLL(library).climb
    climb.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int]
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    density = regression().compile()

    def from_start(start):
        low_level, x = density.low_level(), np.full(2, float(start))
        function = pointer(low_level.function, low_level.signature.encode())
        assert climb(function, pointer(low_level.user_data, None), x.ctypes.data, 20_000) == 0
        return x

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(from_start, range(8))), [MEAN] * 8, rtol=1e-10)


@pytest.mark.slow
def test_nuts_samples_a_jax_density():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    function = jax.jit(jax.value_and_grad(lambda b: -((Y - X @ b) ** 2).sum() / 2 - b @ b / 2))
    post = fi.sample(fi.Model.from_callable(function, np.zeros(2)), rng=0)
    assert_is_the_posterior(post.mean("x"), post.sd("x"))


@pytest.mark.slow
def test_nuts_samples_a_numba_density():
    numba = pytest.importorskip("numba")
    doubles = numba.types.CPointer(numba.float64)

    @numba.cfunc(numba.intc(doubles, doubles, doubles, numba.types.voidptr))
    def density(x, logp, grad, _):
        logp[0] = 0.0
        for i in range(2):
            grad[i] = PRECISION[i, 0] * (MEAN[0] - x[0]) + PRECISION[i, 1] * (MEAN[1] - x[1])
            logp[0] += grad[i] * (x[i] - MEAN[i]) / 2
        return 0

    post = fi.sample(fi.Model.from_callable(LowLevelCallable(density.ctypes), np.zeros(2)), rng=0)
    assert_is_the_posterior(post.mean("x"), post.sd("x"))


METHODS = [fi.laplace, fi.quadrature, fi.importance, fi.variational, fi.sample, fi.infer]


def answers(model):
    return np.array(
        [fi.mle(model).estimate["beta"]] + [method(model, rng=0).mean("beta") for method in METHODS]
    )


def test_threads_can_share_one_model_from_its_first_use():
    expected, shared = answers(regression()), regression()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(answers, [shared] * 4):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gives_the_same_answers():
    model = regression()
    expected = answers(model)
    if not (child := os.fork()):
        try:
            os._exit(0 if np.array_equal(answers(model), expected) else 1)
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
