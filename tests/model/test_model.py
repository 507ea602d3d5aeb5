"""Declaring a model: plates, labels, new data, conditioning, its graph, and refusals."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import fastinfer as fi
from fastinfer import dist


def grouped(labels=("b", "a", "b"), x=(1.0, 2.0, 3.0), y=(0.5, 1.0, 2.0)):
    m = fi.Model()
    g, x = m.index("g", labels), m.data("x", x)
    tau = m.param("tau", dist.HalfNormal(1))
    u = m.param("u", dist.Normal(0, tau), shape=g.plate)
    mean = m.derived("mean", u[g] * (x - x.mean()))
    m.observe("y", dist.Normal(mean, 1), y)
    return m


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["b", "a", "b"], ("a", "b")),
        (np.array([10, 2, 10]), (2, 10)),
        (pd.Series(["b", "a", "b"], index=[7, 7, 0]), ("a", "b")),
        (pd.Categorical(["b", "a", "b"], categories=["c", "b", "a"]), ("c", "b", "a")),
        (pl.Series(["b", "a", "b"], dtype=pl.Enum(["b", "a"])), ("b", "a")),
        (pl.Series(["b", "a", "b"], dtype=pl.Categorical), ("a", "b")),
        ([("x", 2), ("x", 1), ("x", 2)], (("x", 1), ("x", 2))),
        (["a", 1, "a"], (1, "a")),
    ],
)
def test_labels_keep_category_order_or_else_sort(labels, expected):
    g = fi.Model().index("g", labels)
    assert g.plate.labels == expected
    assert [expected[position] for position in g.value] == list(labels)


def test_text_selects_by_label_and_integers_by_position():
    m = fi.Model()
    city, year = m.plate("city", ["Oslo", "Bergen"]), m.plate("year", [2, 1, 0])
    u = m.param("u", shape=(city, year))
    twice = m.derived("twice", 2 * u)
    density, x = m.compile(), np.arange(6.0)
    assert density.values(u["Bergen", 0], x) == 3
    assert_allclose(density.values(twice[["Bergen", "Oslo"]], x), [[6, 8, 10], [0, 2, 4]])
    assert density.names[:2] == ["u[Oslo, 2]", "u[Oslo, 1]"]
    assert m.labels("twice")[-1] == "twice[Bergen, 0]"
    with pytest.raises(fi.UnknownNameError, match="Did you mean 'Oslo'"):
        u["Olso"]


def test_new_data_give_what_a_new_model_gives():
    m = grouped()
    before = m.compile().logp([0.1, 0.2, 0.3])
    new = {"x": [1.0, 5.0, 2.0, 0.0, 4.0], "y": [1.0, 2.0, 3.0, 4.0, 5.0]}
    labels, point = ["c", "a", "b", "a", "c"], [0.1, 0.2, 0.3, 0.4]
    replaced = m.with_data(g=labels, **new)
    assert replaced.compile().logp(point) == pytest.approx(
        grouped(labels, **new).compile().logp(point)
    )
    assert replaced.compile().names == ["tau", "u[a]", "u[b]", "u[c]"]
    assert replaced.compile().values(m["u"]["b"], point) == 0.3
    assert m.compile().logp([0.1, 0.2, 0.3]) == before
    whole = m.with_data(pl.DataFrame({"g": labels, "unused": labels, **new}))
    assert whole.compile().logp(point) == replaced.compile().logp(point)


def test_old_labels_keep_their_positions():
    assert grouped().with_data(g=["A", "b", "b"]).plates["g"].labels == ("a", "b", "A")


def test_a_plate_can_be_replaced():
    m = fi.Model()
    u = m.param("u", dist.Normal(0, 1), shape=m.plate("city", ["Oslo", "Bergen"]))
    m.derived("capital", u["Oslo"])
    m.observe("y", dist.Normal(u, 1), [1, 2])
    density = m.with_data(city=["Bodø", "Bergen", "Oslo"], y=[1, 2, 3]).compile()
    assert density.values("capital", [5, 6, 7]) == 7


def test_an_unknown_follows_the_shape_of_its_prior():
    m = fi.Model()
    m.param("true_x", dist.Normal(m.data("x", [1.0, 2.0]), 1))
    assert m.with_data(x=[1, 2, 3]).compile().dim == 3


def test_covariates_may_outgrow_the_values_until_a_density_is_needed():
    density = grouped().with_data(g=["a", "a"], x=[0, 2]).compile()
    assert_allclose(density.values("mean", [0, 3, 4]), [-3, 3])
    with pytest.raises(fi.ShapeError, match=r'observe\("y"\).*\(2,\).*\(3,\)'):
        density.logp([0, 3, 4])


def test_masks_and_weights_are_replaceable():
    m = fi.Model()
    m.observe("t", dist.Exponential(m.param("rate", lower=0)), [1, 2], right_censored=[0, 1])
    new = m.with_data(t=[1, 2, 3], t_right_censored=[True, False, False])
    assert new.compile(space="natural").logp([2.0]) == pytest.approx(2 * np.log(2) - 12)
    with pytest.raises(fi.ShapeError, match="t_right_censored"):
        m.with_data(t=[1, 2, 3])


def test_observed_data_can_be_their_own_covariate():
    m = fi.Model()
    y = m.data("y", [1.0, 2.0])
    m.observe("next", dist.Normal(m.param("rho") * y[:-1], 1), y[1:])
    found = m.with_data(y=[1, 2, 5]).compile().logp([2.0])
    assert found == pytest.approx(stats.norm.logpdf([0, 1]).sum())


def test_a_sparse_matrix_is_replaceable():
    m = fi.Model()
    design = m.data("design", sparse.eye_array(3))
    m.observe("y", dist.Normal(design @ m.param("beta", shape=3), 1), [1, 2, 3])
    new = m.with_data(design=sparse.csc_matrix([[1, 1, 0], [0, 0, 2]]), y=[3, 7])
    assert new.compile().logp([1, 2, 3]) == pytest.approx(stats.norm.logpdf([0, 1]).sum())
    with pytest.raises(fi.InputTypeError, match="must stay sparse"):
        m.with_data(design=np.eye(3))


def test_data_are_copied():
    x, y = np.array([1.0, 2.0]), np.array([1.0, 2.0])
    m = fi.Model()
    m.observe("y", dist.Normal(m.param("a") * m.data("x", x), 1), y)
    x[:] = y[:] = np.nan
    assert m.compile().logp([1.0]) == pytest.approx(2 * stats.norm.logpdf(0))


def test_conditioning_turns_a_prior_into_a_likelihood():
    m = fi.Model()
    rate = m.param("rate", dist.Gamma(2, 1))
    count = m.param("count", dist.Poisson(rate))
    m.param("reading", dist.Normal(count, 1), lower=0)
    with pytest.raises(fi.ModelError, match=r'param\("count"\) is discrete.*Mixture.*bayesnet'):
        m.compile()
    given = m.condition(count=3, reading=2.5)
    expected = stats.poisson.logpmf(3, 1.5) + stats.truncnorm.logpdf(2.5, -3, np.inf, 3)
    assert given.compile(space="natural", priors=False).logp([1.5]) == pytest.approx(expected)
    assert given.compile().values(count * rate, [0.0]) == 3
    assert given.with_data(count=4).observed_values("count") == 4
    assert m.unknown_names == ("rate", "count", "reading")
    with pytest.raises(fi.InputError, match=r'condition\("count"\).*whole numbers'):
        m.condition(count=2.5)


def test_a_conditioned_unknown_still_keeps_to_its_bounds():
    m = fi.Model()
    m.param("b", lower=0, upper=m.param("a", dist.Exponential(1)))
    assert m.condition(b=2).compile(space="natural").bounds[0] == [2]


def test_the_graph_has_the_direct_parents_and_the_plates():
    graph = grouped().with_data(y=[3, 2, 1], x=[0, 1, 5]).graph()
    assert set(graph.edges) == {
        ("tau", "u"),
        ("g", "mean"),
        ("x", "mean"),
        ("u", "mean"),
        ("mean", "y"),
    }
    assert graph.d_separated("tau", "y", given=["u"])
    assert list(graph.plates["g"]) == ["u"]


def test_a_model_prints_its_nodes():
    assert "param     u[2] ~ Normal(loc=0, scale=tau)" in repr(grouped())


X = np.array([[1.0, 2.0], [3.0, np.nan], [np.nan, 0.0]])
REFUSALS = [
    (lambda m, a: m.observe("y", dist.Normal(a, 1), [1, np.nan]), r'observe\("y"\).*NaN at row 1'),
    (lambda m, a: m.observe("y", dist.Normal(a, 1), [1, None]), "NaN at row 1"),
    (lambda m, a: m.observe("y", dist.Normal(a, 1), pd.array([1, pd.NA])), "NaN at row 1"),
    (lambda m, a: m.observe("y", dist.Normal(a, 1), np.ma.array([1, 2], mask=[0, 1])), "row 1"),
    (lambda m, a: m.observe("y", dist.Normal(a, 1), [np.inf]), "inf at row 0"),
    (lambda m, a: m.observe("y", dist.Normal(a, 1), []), "no values"),
    (lambda m, a: m.observe("y", dist.Normal(a, 1), ["a"]), "real numbers"),
    (
        lambda m, a: m.observe("y", dist.Normal(X @ np.stack([a, a]), 1), [1, 2, 3]),
        r'observe\("y"\): a covariate holds NaN at row 1, column 1',
    ),
    (
        lambda m, a: m.factor("f", sparse.csc_array(X) @ np.stack([a, a])),
        r'factor\("f"\).*NaN.* at row 1, column 1',
    ),
    (
        lambda m, a: m.factor("f", a * np.log(m["x"] - 2)),
        "made from the data 'x' holds NaN at row 0",
    ),
    (
        lambda m, a: m.observe("y", dist.Normal(a * np.ones((3, 1)), 1), [1, 2, 3]),
        r"would broadcast to \(3, 3\); drop the extra axis",
    ),
    (lambda m, a: m.observe("y", dist.Normal(a * np.ones(3), 1), np.ones((3, 1))), "broadcast"),
    (lambda m, a: m.observe("y", dist.Normal(a * np.ones(3), 1), 1.0), "broadcast"),
    (
        lambda m, a: m.observe("y", dist.Poisson(a), [1, -2]),
        "whole numbers >= 0, but got -2 at row 1",
    ),
    (lambda m, a: m.observe("y", dist.Poisson(a), [1.5]), "1.5 at row 0"),
    (lambda m, a: m.observe("y", dist.Binomial(m["x"], a), [1, 3]), "3 at row 1"),
    (lambda m, a: m.observe("y", dist.Gamma(a, 1), [1, 0]), "> 0, but got 0 at row 1"),
    (lambda m, a: m.observe("y", dist.Uniform(0, a), [-1]), "-1 at row 0"),
    (lambda m, a: m.observe("y", dist.Normal(a, -m["x"]), [1, 1]), "scale takes"),
    (lambda m, a: m.observe("y", dist.Multinomial(3, [a, 1 - a]), [1, 1]), "sum to n"),
    (lambda m, a: m.observe("y", dist.Normal(0, 1), a), "must not depend on an unknown"),
    (lambda m, a: m.observe("y", stats.norm(), [1]), "fastinfer.dist"),
    (lambda m, a: m.observe("y", dist.Normal(a, 1), [1], weights=[-1]), "weights takes"),
    (lambda m, a: m.observe("y", dist.Normal(a, 1), [1], right_censored=[2]), "True or False"),
    (
        lambda m, a: m.observe("y", dist.Normal(a, 1), [1], right_censored=[1], left_censored=[1]),
        "both sides",
    ),
    (lambda m, a: m.observe("y", dist.Gamma(a, 1), [0], left_censored=[1]), "no values beyond"),
    (lambda m, a: m.observe("y", dist.Normal(fi.Model().param("a"), 1), [1]), "another model"),
    (lambda m, a: m.param("a"), "already has something named 'a'"),
    (lambda m, a: m.param(dist.Normal(0, 1)), "must be a name"),
    (lambda m, a: m.param("b", dist.Normal), "call the family"),
    (lambda m, a: m.param("b", lower=1, upper=0), "lower must be less than upper"),
    (lambda m, a: m.param("b", lower=np.nan), "lower is NaN"),
    (lambda m, a: m.param("b", lower=0, init=-1), "init takes"),
    (lambda m, a: m.param("b", dist.Normal([0, 0], 1), shape=3), "does not fit its shape"),
    (lambda m, a: m.param("b", shape=-1), "whole number"),
    (lambda m, a: m.param("b", shape=(10**7, 10**7)), "GiB"),
    (lambda m, a: m.param("b", shape=2, constraint="sorted"), "must be one of"),
    (lambda m, a: m.param("b", constraint="simplex"), "needs shape"),
    (lambda m, a: m.plate("p", ["a", "a"]), "more than once"),
    (lambda m, a: m.index("g", ["a", None]), "row 1 is missing"),
    (lambda m, a: m.index("g", ["a", np.nan]), "row 1 is missing"),
    (lambda m, a: m.index("g", pd.Series(["a", pd.NA], dtype="string")), "row 1 is missing"),
    (lambda m, a: m.index("g", ["Olso"], m.plates["city"]), "row 0 is not on the plate.*'Oslo'"),
    (lambda m, a: m.with_data(xx=[1]), "Did you mean 'x'"),
    (lambda m, a: m.with_data(a=1), "m.condition"),
    (lambda m, a: m.condition(x=1), "m.with_data"),
    (lambda m, a: m["b"], "Unknown name 'b'"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS)
def test_bad_input_is_named_and_changes_nothing(call, message):
    m = fi.Model()
    a = m.param("a", lower=0, upper=1)
    m.data("x", [1.0, 2.0])
    m.plate("city", ["Oslo"])
    with pytest.raises(fi.FastinferError, match=message):
        call(m, a)
    assert list(m) == ["a", "x"]


def test_new_data_are_checked_like_the_first():
    with pytest.raises(fi.InputError, match=r"observe\(\"y\"\).*'x' holds NaN at row 0"):
        grouped().with_data(x=[np.nan, 1, 2])
    with pytest.raises(fi.InputError, match=r'observe\("y"\).*NaN at row 2'):
        grouped().with_data(y=[0, 1, np.nan])
    with pytest.raises(fi.ShapeError, match="must replace every array"):
        grouped().with_data(x=[1, 2], y=[1, 2])


def test_nan_that_the_model_cleans_away_is_allowed():
    m = fi.Model()
    x = m.data("x", [1.0, np.nan])
    m.factor("f", m.param("a") * np.where(np.isnan(x), 0, x))
    assert m.compile().logp([2.0]) == 2


def test_rows_that_a_branch_does_not_take_may_hold_anything():
    m = fi.Model()
    b, dose = m.param("b"), m.data("dose", [0.0, np.nan, np.e])
    m.factor("f", np.where(dose > 0, b * np.log(dose), 0))
    assert m.compile().value_and_grad([2.0]) == (2, 1)
    with pytest.raises(fi.InputError, match="NaN at row 1"):
        m.factor("g", np.where(dose == 0, 0, b * np.log(dose)))


def test_a_hierarchical_prior_is_no_part_of_a_likelihood():
    with pytest.raises(fi.ModelError, match=r'param\("u"\).*m.latent'):
        grouped().compile(priors=False)


def test_adding_a_term_gives_a_new_density():
    m = fi.Model()
    a = m.param("a", dist.Normal(0, 1))
    first = m.compile()
    assert m.compile() is first
    m.derived("twice", 2 * a)
    m.factor("tilt", a)
    assert list(first.model) == ["a", "twice"]
    assert_array_equal([d.value_and_grad([0.0])[1] for d in (first, m.compile())], [[0], [1]])
