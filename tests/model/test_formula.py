"""Models from formulas, against the same likelihood written out."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fastinfer as fi
from fastinfer import dist

RNG = np.random.default_rng(0)
COLUMNS = {
    "x": RNG.normal(size=24),
    "w": RNG.uniform(1, 2, 24),
    "f": np.tile(["lo", "mid", "hi"], 8),
    "g": np.repeat(["a", "b", "c", "d"], 6),
    "h": np.tile([1, 2], 12),
    "y": RNG.poisson(3, 24) + 1,
    "n": np.full(24, 20),
    "won": RNG.integers(2, size=24),
}
FRAME = pd.DataFrame(COLUMNS)
X, W, Y, WON = (COLUMNS[name] for name in ("x", "w", "y", "won"))
ETA = 0.3 - 0.2 * X


def loglik(model, *values):
    return model.compile(space="natural").logp(values)


@pytest.mark.parametrize(
    ("formula", "options", "spread", "rows"),
    [
        ("y ~ x", {}, [2], stats.norm.logpdf(Y, ETA, 2)),
        ("log(y) ~ x", {"weights": "w"}, [2], W * stats.norm.logpdf(np.log(Y), ETA, 2)),
        (
            "y ~ x + offset(np.log(w))",
            {"family": "poisson"},
            [],
            stats.poisson.logpmf(Y, W * np.exp(ETA)),
        ),
        (
            "y ~ x",
            {"family": "poisson", "offset": np.log(W)},
            [],
            stats.poisson.logpmf(Y, W * np.exp(ETA)),
        ),
        ("won ~ x", {"family": "bernoulli"}, [], stats.bernoulli.logpmf(WON, special.expit(ETA))),
        (
            "won ~ x",
            {"family": "bernoulli", "link": "probit"},
            [],
            stats.bernoulli.logpmf(WON, special.ndtr(ETA)),
        ),
        (
            "f[hi] ~ x",
            {"family": "bernoulli"},
            [],
            stats.bernoulli.logpmf(COLUMNS["f"] == "hi", special.expit(ETA)),
        ),
        (
            "cbind(y, n - y) ~ x",
            {"family": "binomial"},
            [],
            stats.binom.logpmf(Y, 20, special.expit(ETA)),
        ),
        ("p(y, n) ~ x", {"family": "binomial"}, [], stats.binom.logpmf(Y, 20, special.expit(ETA))),
        (
            "y ~ x",
            {"family": "binomial", "trials": "n"},
            [],
            stats.binom.logpmf(Y, 20, special.expit(ETA)),
        ),
        (
            "y ~ x",
            {"family": "negative_binomial"},
            [2],
            stats.nbinom.logpmf(Y, 2, 2 / (2 + np.exp(ETA))),
        ),
        ("w ~ x", {"family": "gamma"}, [2], stats.gamma.logpdf(W, 2, scale=np.exp(ETA) / 2)),
    ],
)
def test_each_family_has_its_likelihood(formula, options, spread, rows):
    model = fi.Model.from_formula(formula, FRAME, **options)
    assert loglik(model, 0.3, -0.2, *spread) == pytest.approx(rows.sum())


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("0 + C(h)", ["C(h)[1]", "C(h)[2]"]),
        ("x * h - 1", ["x", "h", "x:h"]),
        ("f", ["Intercept", "f[lo]", "f[mid]"]),
        ("0 + (1 | g)", ["sd(1|g)", "1|g"]),
        ("(x | g)", ["Intercept", "sd(1|g)", "sd(x|g)", "corr(1,x|g)", "1+x|g"]),
        ("(1 + x || g)", ["Intercept", "sd(1|g)", "sd(x|g)", "1|g", "x|g"]),
        ("(1 | g) + (0 + x | g)", ["Intercept", "sd(1|g)", "1|g", "sd(x|g)", "x|g"]),
        ("(1 | g / h)", ["Intercept", "sd(1|g)", "1|g", "sd(1|g:h)", "1|g:h"]),
        ("(1 | C(h))", ["Intercept", "sd(1|C(h))", "1|C(h)"]),
    ],
)
def test_unknowns_are_named_after_their_terms(right, names):
    assert list(fi.Model.from_formula(f"y ~ {right}", FRAME, "poisson").unknown_names) == names


@pytest.mark.parametrize(
    ("right", "cells", "slopes"),
    [
        ("a:b:c", "abc", ""),
        ("a:b + a", "ab", ""),
        ("a / b / c", "abc", ""),
        ("0 + b:a + a:b", "ab", ""),
        ("a / x", "a", "a"),
        ("x * a + a:x", "a", "a"),
        ("x + a:b:x:c + C(b)", "b", "abc"),
    ],
)
def test_interactions_span_their_cells_once(right, cells, slopes):
    frame = pd.DataFrame(list(np.ndindex(3, 2, 3, 3)), columns=[*"abc", "y"]).astype(
        dict.fromkeys("abc", str)
    )
    frame["x"] = np.random.default_rng(0).normal(size=len(frame))
    wanted = pd.get_dummies(frame[[*cells]].sum(axis=1)).to_numpy(float)
    if slopes:
        each = pd.get_dummies(frame[[*slopes]].sum(axis=1)).to_numpy(float)
        wanted = np.hstack([wanted, each * frame[["x"]].to_numpy()])
    model = fi.Model.from_formula(f"y ~ {right}", frame, namespace={"special": special})
    design = model["(design)"].value
    assert design.shape == wanted.shape
    assert_allclose(design @ np.linalg.lstsq(design, wanted)[0], wanted, atol=1e-10)
    assert_allclose(model.with_data(frame[:5])["(design)"].value, design[:5])


def test_the_cloglog_link_is_exact_where_its_chance_rounds_to_one():
    model = fi.Model.from_formula("y ~ 1", {"y": [0, 1]}, "bernoulli", link="cloglog")
    assert loglik(model, 5.0) == pytest.approx(-np.exp(5))


@pytest.mark.parametrize(("family", "link"), [("bernoulli", "cloglog"), ("gamma", "inverse")])
def test_a_mixed_model_needs_one_start_with_any_link(family, link):
    rng, groups = np.random.default_rng(0), np.arange(600) % 12
    effects = np.linspace(-1, 1, 12)[groups]
    y = rng.gamma(9, 1 / (45 + 9 * effects)) if family == "gamma" else rng.random(600) < effects
    model = fi.Model.from_formula("y ~ (1 | g)", {"y": y, "g": groups}, family, link=link)
    assert fi.mle(model).check.starts == 1


def test_a_new_row_must_be_given_as_columns():
    with pytest.raises(fi.ShapeError, match="'x' must have one axis"):
        fi.Model.from_formula("y ~ x", {"y": [0, 1], "x": [1, 2]}).with_data(x=1.0)


def test_three_correlated_effects_have_the_marginal_normal_likelihood():
    from fastinfer.inference.latent import Marginal
    from fastinfer.inference.latent.split import split_of

    model = fi.Model.from_formula("y ~ 0 + (x + w | g)", FRAME)
    marginal = Marginal(split_of(model, bayesian=False))
    theta = np.linspace(-0.5, 0.8, marginal.dim)
    point = model.compile().initial_point()
    point[marginal.split.free] = theta
    values = model.compile().constrain(point)
    root = np.array([values[f"sd({term}|g)"] for term in "1xw"])[:, None] * values["chol(1+x+w|g)"]
    mixed = np.column_stack([np.ones(24), X, W]) @ root
    cov = mixed @ mixed.T * (COLUMNS["g"][:, None] == COLUMNS["g"]) + values["sigma"] ** 2 * np.eye(
        24
    )
    assert marginal.logp(theta) == pytest.approx(stats.multivariate_normal(cov=cov).logpdf(Y))
    assert model.derived_names == ("corr(1,x|g)", "corr(1,w|g)", "corr(x,w|g)")


@pytest.mark.parametrize(
    "frame",
    [
        COLUMNS,
        {name: column.tolist() for name, column in COLUMNS.items()},
        pl.DataFrame(COLUMNS),
        FRAME.convert_dtypes().set_axis([7] * 24),
        FRAME.astype({"y": "uint8", "x": object}),
        FRAME.assign(f=pd.Categorical(FRAME.f, ["hi", "unused", "lo", "mid"]), unused=np.nan),
    ],
)
def test_any_frame_gives_the_same_model(frame):
    point = [0.1, 0.2, 0.3, 0.4, 0.5, 1, 2, 3, 4]
    models = [
        fi.Model.from_formula("y ~ x + f + (1 | g)", each, "poisson") for each in (frame, FRAME)
    ]
    assert loglik(models[0], *point) == pytest.approx(loglik(models[1], *point))


def test_the_first_category_is_the_reference():
    frame = FRAME.assign(f=pd.Categorical(FRAME.f, ["lo", "mid", "hi"]))
    assert fi.Model.from_formula("y ~ C(f)", frame).unknown_names[1:3] == ("C(f)[mid]", "C(f)[hi]")


def test_missing_values_are_named_unless_dropped():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index == 3), g=FRAME.g.mask(FRAME.index > 21))
    with pytest.raises(
        fi.InputError, match=r"'x' \(1 of 24, first at row 3\), 'g' \(2 of 24.*drop_missing"
    ):
        fi.Model.from_formula("y ~ x + (1 | g)", frame)
    model = fi.Model.from_formula("y ~ x + (1 | g)", frame, weights=W, drop_missing=True)
    assert_allclose(model.observed_values("y"), np.delete(Y, [3, 22, 23]))


def test_new_rows_are_coded_as_the_first_were():
    model = pickle.loads(
        pickle.dumps(fi.Model.from_formula("y ~ scale(np.exp(x)) + f", FRAME, "poisson"))
    )
    fit = fi.mle(model)
    rows = FRAME.iloc[[4, 7]]
    assert_allclose(fit.predict("mean", rows[["x", "f", "w"]]).value, fit.estimate["mean"][[4, 7]])
    assert fi.mle(model.with_data(y=2 * Y)).estimate["Intercept"] == pytest.approx(
        fit.estimate["Intercept"] + np.log(2)
    )
    with pytest.raises(fi.InputError, match="must also give 'f'"):
        model.with_data(x=[1.0])
    with pytest.raises(fi.InputError, match="not present"):
        model.with_data(x=[1.0], f=["other"])


def test_priors_make_it_a_bayesian_model():
    priors = {"Intercept": dist.Normal(0, 2), "sigma": dist.HalfNormal(3)}
    expected = (
        stats.norm.logpdf(Y, 1, 2).sum()
        + stats.norm.logpdf(1, 0, 2)
        + stats.halfnorm.logpdf(2, 0, 3)
    )
    assert loglik(fi.Model.from_formula("y ~ 1", FRAME, priors=priors), 1, 2) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ xx", {}, "Unknown column 'xx'. Did you mean 'x'"),
        ("y ~ x w", {}, "from 'w' on"),
        ("y ~ x | g", {}, "in brackets"),
        ("y ~ (x", {}, "Cannot use the formula"),
        ("x + w", {}, "needs a response"),
        ("y ~ spline(x)", {}, "'spline'.*namespace="),
        ("y ~ log(x)", {}, r"'log\(x\)' is not finite at row 1"),
        ("y ~ (1 | g) + (x | g)", {}, r"\(1 \| g\) twice"),
        ("y ~ x", {"family": "poison"}, "Did you mean 'poisson'"),
        ("y ~ x", {"link": "logit"}, "must be one of"),
        ("y ~ x", {"family": "binomial"}, "numbers of trials"),
        ("y ~ x", {"family": "bernoulli"}, r'observe\("y"\).*row'),
        ("f ~ x", {"family": "bernoulli"}, "needs two"),
        ("f ~ x", {}, "real numbers"),
        ("y ~ x", {"weights": [1, 2]}, "differ in length"),
        ("y ~ x", {"priors": {"X": dist.Normal()}}, "Did you mean 'x'"),
    ],
)
def test_mistakes_are_named(formula, options, message, capsys):
    with pytest.raises(fi.FastinferError, match=message):
        fi.Model.from_formula(formula, FRAME, **options)
    assert not capsys.readouterr().out
