import numpy as np
import pytest

import fastinfer as fi
from fastinfer import dist


def grouped():
    m = fi.Model()
    group = m.index("group", ["b", "a", "b", "c"])
    x = m.data("x", [0.0, 1.0, 2.0, 3.0])
    mu = m.param("mu", dist.Normal(5, 1))
    u = m.param("u", dist.Normal(mu, 2), shape=group.plate)
    mean = m.derived("mean", u[group] + x)
    m.observe("y", dist.Normal(mean, 0.5), [4.0, 9.0, 6.5, 3.0])
    return m


def test_prior_moments_follow_the_graph():
    drawn = fi.simulate(grouped(), 100_000, rng=0)
    assert {name: each.shape[1:] for name, each in drawn.items()} == {
        "mu": (),
        "u": (3,),
        "mean": (4,),
        "y": (4,),
    }
    same = np.equal.outer(*[list("babc")] * 2)
    np.testing.assert_allclose(drawn["y"].mean(axis=0), [5, 6, 7, 8], atol=0.03)
    np.testing.assert_allclose(np.cov(drawn["y"].T), 1 + 4 * same + 0.25 * np.eye(4), atol=0.08)
    np.testing.assert_allclose(drawn["mean"], drawn["u"][:, [1, 0, 1, 2]] + np.arange(4))


def test_discrete_unknowns_select_and_stay_integers():
    m = fi.Model()
    z = m.param("z", dist.Categorical([0.2, 0.8]))
    n = m.param("n", dist.Poisson(m.data("rates", [1.0, 30.0])[z]))
    m.observe("k", dist.Binomial(n, 0.5), [0, 1])
    drawn = fi.simulate(m, 50_000, rng=1)
    assert drawn["z"].dtype == drawn["k"].dtype == np.int64
    assert (drawn["k"] <= drawn["n"][:, None]).all()
    assert drawn["k"].mean() == pytest.approx(12.1, abs=0.1)


def test_bounds_that_depend_on_other_unknowns_hold():
    m = fi.Model()
    a = m.param("a", dist.Uniform(0, 1))
    m.param("b", dist.Normal(0, 1), lower=a)
    m.param("c", dist.Normal(0, 1), shape=2, constraint="ordered")
    drawn = fi.simulate(m, 20_000, rng=2)
    assert (drawn["b"] > drawn["a"]).all()
    np.testing.assert_allclose(drawn["c"].mean(axis=0), [-(np.pi**-0.5), np.pi**-0.5], atol=0.02)


def test_a_flat_prior_is_named_unless_it_is_given():
    m = fi.Model()
    m.observe("y", dist.Normal(m.param("level"), 1), [1.0, 3.0])
    with pytest.raises(fi.ModelError, match=r'param\("level"\).*flat'):
        fi.simulate(m, 10)
    fixed = fi.simulate(m.condition(level=50), 1000, rng=3)
    assert (fixed["level"] == 50).all()
    assert fixed["y"].mean() == pytest.approx(50, abs=0.1)
    assert fi.simulate(m, 4000, fi.mle(m), rng=3)["y"].var() == pytest.approx(1, abs=0.06)
    assert fi.simulate(m, 4000, fi.quadrature(m, rng=0), rng=3)["y"].var() == pytest.approx(
        1.5, abs=0.09
    )


@pytest.mark.parametrize("stored", [False, True])
def test_new_labels_come_from_the_prior_and_old_ones_from_the_posterior(stored):
    m = grouped()
    post = fi.importance(m, 4000, rng=4)
    if stored:
        pytest.importorskip("arviz")
    source = post.to_arviz() if stored else post
    drawn = fi.simulate(m.with_data(group=["new", "c"], x=[0.0, 0.0]), 4000, source, rng=5)
    assert drawn["y"].shape == (4000, 2)
    np.testing.assert_array_equal(drawn["u"][:, :3], post.draws("u").reshape(4000, 3))
    np.testing.assert_array_equal(drawn["mean"][:, 1], drawn["u"][:, 2])
    assert np.std(drawn["mean"][:, 0] - drawn["mu"]) == pytest.approx(2, rel=0.05)


def test_one_new_row_gives_one_prediction():
    drawn = fi.simulate(grouped().with_data(group=["a"], x=[1.0]), 7, rng=6)
    assert drawn["y"].shape == (7, 1)


def test_a_recursion_over_data_gives_one_step_ahead_draws():
    m, series = fi.Model(), np.array([10.0, -20.0, 30.0])
    weight = m.param("weight", dist.Uniform(0, 1))
    _, levels = fi.scan(lambda level, y: (weight * y, level), 0.0, series)
    m.observe("y", dist.Normal(levels, 0.1), series)
    np.testing.assert_allclose(
        fi.simulate(m, 20_000, rng=7)["y"].mean(axis=0), [0, 5, -10], atol=0.15
    )


def test_a_dict_of_draws_is_used_evenly():
    drawn = fi.simulate(grouped(), 6, {"mu": [1.0, 2.0, 3.0]}, rng=8)
    assert sorted(drawn["mu"]) == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "draws must be"),
        ((10**13,), "GiB"),
        ((5, {"other": [1]}), "none of the unknowns"),
        ((5, {"u": np.zeros((2, 3))}), "not 'mu'"),
        ((5, {"mu": [1], "u": np.zeros((1, 4))}), r'param\("u"\).*shape'),
        ((5, "fit.nc"), "from_netcdf"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(fi.FastinferError, match=message):
        fi.simulate(grouped(), *arguments)


def test_an_impossible_parameter_names_its_node():
    m = fi.Model()
    m.observe("y", dist.Normal(0, m.param("scale", dist.Normal(0, 1))), [1.0])
    with pytest.raises(fi.InputError, match=r'observe\("y"\).*scale.*parents'):
        fi.simulate(m, 100, rng=9)
