"""Work on a real cluster of processes gives the local results, even when a worker dies."""

import os
from concurrent.futures import Executor

import numpy as np
import pytest
from dask.distributed import Client, LocalCluster

import fastinfer as fi
from fastinfer import bayesnet, ising

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        yield client


class LosesAWorker(Executor):
    """The first worker to start a task dies on the spot."""

    def __init__(self, client, marker):
        self.inner, self.marker = client.get_executor(pure=False), marker

    def submit(self, task, *args):
        marker = str(self.marker)

        def risky(*args):
            try:
                os.mkdir(marker)
            except FileExistsError:
                return task(*args)
            os._exit(1)

        return self.inner.submit(risky, *args)


def counts_model():
    m = fi.Model()
    m.observe("y", fi.dist.Poisson(m.param("rate", fi.dist.Gamma(2, 1))), [1, 2])
    return m


def chains(executor):
    return fi.sample(counts_model(), rng=0, executor=executor).draws("rate")


def spin_chains(executor):
    run = ising.sample(ising.grid(np.zeros((12, 12)), 0.3), chains=3, rng=0, executor=executor)
    return np.concatenate([run.mean.ravel(), run.energy.ravel()])


def predictions(executor):
    net = bayesnet.Network()
    net.add("rain", ["no", "yes"], [0.8, 0.2])
    net.add("wet", ["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], parents=["rain"])
    return bayesnet.predict(net, bayesnet.sample(net, 200_000, rng=0), "rain", executor=executor)


def many_fits(executor):
    datasets = [{"y": [k, 2, 3]} for k in range(1, 9)]
    return fi.fit_many(counts_model(), datasets, fi.importance, rng=0, executor=executor).estimate(
        "rate"
    )


@pytest.mark.parametrize("job", [chains, spin_chains, predictions, many_fits])
def test_a_cluster_gives_the_local_result(client, tmp_path, job):
    expected = job(None)
    np.testing.assert_array_equal(job(client), expected)
    np.testing.assert_array_equal(job(LosesAWorker(client, tmp_path / "died")), expected)
    assert (tmp_path / "died").exists()


def test_a_fit_that_fails_remotely_loses_no_other(client):
    with pytest.warns(fi.InferenceWarning, match="1 raised an error"):
        fits = fi.fit_many(counts_model(), [{"y": [2]}, {"y": [-1]}, {"y": [4]}], executor=client)
    np.testing.assert_allclose(fits.estimate("rate"), [2, np.nan, 4], rtol=1e-7)
    assert isinstance(fits.errors[1], fi.InputError)
