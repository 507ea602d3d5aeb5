import _thread
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastinfer as fi


def counts_model():
    m = fi.Model()
    m.observe("y", fi.dist.Poisson(m.param("rate", fi.dist.Gamma(2, 1))), [1, 2])
    return m


def samples(count):
    rng = np.random.default_rng(0)
    return [{"y": 1 + rng.poisson(3, 5 + k % 3)} for k in range(count)]


@pytest.mark.parametrize("threads", [None, 3])
def test_each_fit_is_that_of_its_own_data(threads):
    datasets = samples(20)
    fits = fi.fit_many(counts_model(), iter(datasets), threads=threads)
    means, sizes = np.array([(d["y"].mean(), len(d["y"])) for d in datasets]).T
    np.testing.assert_allclose(fits.estimate("rate"), means, rtol=1e-7)
    np.testing.assert_allclose(fits.se("rate"), np.sqrt(means / sizes), rtol=1e-6)
    assert fits.passed.all()
    assert fits[-1] is list(fits)[19]


@pytest.mark.parametrize("library", [pd, pl])
def test_groups_keep_their_keys(library):
    frame = library.DataFrame({"site": ["b", "a", "b"], "y": [2, 7, 4]})
    groups = frame.groupby("site") if library is pd else frame.group_by("site")
    fits = fi.fit_many(counts_model(), groups)
    assert fits["b" if library is pd else ("b",)].estimate["rate"] == pytest.approx(3)


def test_one_failure_loses_nothing_else_and_warns_once():
    datasets = {
        "good": {"y": [2, 4]},
        "bad": {"y": [1, -1]},
        "typo": {"z": [1]},
        "edge": {"y": [0, 0]},
    }
    with pytest.warns(fi.InferenceWarning, match="2 raised an error.*'bad'.*1 failed") as caught:
        fits = fi.fit_many(counts_model(), datasets)
    assert len(caught) == 1
    assert list(fits.errors) == ["bad", "typo"]
    assert fits.passed.tolist() == [True, False, False, False]
    np.testing.assert_allclose(fits.estimate("rate"), [3, np.nan, np.nan, 0], atol=1e-6)


def test_random_methods_get_the_same_streams_on_any_number_of_threads():
    datasets = samples(1) * 3
    one, many = (fi.fit_many(counts_model(), datasets, fi.sample, rng=1, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.estimate("rate"), many.estimate("rate"))
    assert len(set(one.estimate("rate"))) == 3
    np.testing.assert_allclose(one.estimate("rate"), (2 + datasets[0]["y"].sum()) / 6, atol=0.1)


def test_ctrl_c_reaches_a_running_sampler():
    def endless(model):
        _thread.interrupt_main()
        time.sleep(0.01)
        return fi.sample(model, thin=10**7)

    with pytest.raises(KeyboardInterrupt):
        fi.fit_many(counts_model(), samples(2), endless, threads=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"datasets": [[1, 2, 3]]}, "dict by name"),
        ({"datasets": {"y": [1, 2]}}, "dict by name"),
        ({"datasets": samples(1), "drawz": 3}, "drawz"),
        ({"datasets": samples(1), "executor": "dask"}, "executor must be"),
    ],
)
def test_a_mistake_in_the_call_is_raised_at_once(arguments, cause):
    with pytest.raises(fi.InputTypeError, match=cause):
        fi.fit_many(counts_model(), **arguments)
