"""Mixed-model fits against lme4, glmmTMB and closed forms."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import fastinfer as fi
from fastinfer import dist

FORMULAS = {
    "cbpp": ("cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", "binomial"),
    "grouseticks": ("TICKS ~ C(YEAR) + cHEIGHT + (1|BROOD) + (1|INDEX) + (1|LOCATION)", "poisson"),
    "sleepstudy": ("Reaction ~ Days + (Days | Subject)", "normal"),
}


@pytest.mark.parametrize(
    ("name", "nodes", "peer"),
    [(name, 1, "glmmTMB_laplace") for name in FORMULAS] + [("cbpp", None, "lme4_agq25")],
)
def test_fits_match_the_peers(shared_data, name, nodes, peer):
    formula, family = FORMULAS[name]
    frame = pd.read_csv(shared_data / "laplace" / f"{name}.csv")
    expected = json.loads((shared_data / "laplace" / f"{name}.json").read_text())["models"][name][
        peer
    ]
    fit = fi.mle(fi.Model.from_formula(formula, frame, family), nodes=nodes)
    fixed = fit.names[: len(expected["fixed"])]
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-6)
    assert_allclose([fit.estimate[n] for n in fixed], list(expected["fixed"].values()), rtol=1e-4)
    assert_allclose([fit.se[n] for n in fixed], list(expected["se"].values()), rtol=1e-4)
    for group, found in expected["random"].items():
        for term, sd in found["sd"].items():
            label = f"sd({term.replace('(Intercept)', '1')}|{group})"
            assert fit.estimate[label] == pytest.approx(sd, rel=1e-4)


def binary_pairs():
    m = fi.Model()
    intercept, sd = m.param("intercept"), m.param("sd", lower=0)
    u = m.latent("u", dist.Normal(0, sd), shape=30)
    m.observe("y", dist.Binomial(2, logit=intercept + u), np.repeat([0, 1, 2], [12, 6, 12]))
    return m


def test_sparse_groups_get_quadrature_by_default():
    fit = fi.mle(binary_pairs())
    assert fit.estimate["sd"] == pytest.approx(3.5777310927350103, abs=1e-6)
    assert fit.loglik == pytest.approx(-31.647605039584324, abs=1e-8)


def test_plain_laplace_says_when_it_is_poor():
    with pytest.warns(fi.InferenceWarning, match="would move sd"):
        fit = fi.mle(binary_pairs(), nodes=1)
    assert fit.estimate["sd"] == pytest.approx(2.7637, abs=1e-3)
    assert fit.loglik == pytest.approx(-33.0994511335858, abs=1e-6)


def test_importance_sampling_measures_laplace_where_blocks_are_large():
    def pairs(linked):
        m = fi.Model()
        u = m.latent("u", dist.Normal(0, m.param("sd", lower=0)), shape=200)
        tie = 1e-9 * np.repeat(u[::5], 5) if linked else 0
        m.observe("y", dist.Binomial(2, logit=u + tie), np.tile([0, 0, 1, 2, 2], 40))
        with pytest.warns(fi.InferenceWarning, match="Laplace's approximation is poor"):
            return fi.mle(m, nodes=None if linked else 1).check

    sampled, exact = pairs(True), pairs(False)
    assert abs(sampled.loglik_error - exact.loglik_error) < 0.2 * abs(exact.loglik_error)
    assert 0 < sampled.loglik_error_se < 1


GROUPS, SIZE = 12, 5
LABELS = np.repeat([f"g{k:02}" for k in range(GROUPS)], SIZE)
NOISE = np.random.default_rng(3).normal(size=(GROUPS, SIZE + 1))
Y = 10 + 2 * NOISE[:, :1] + NOISE[:, 1:]


def one_way(y):
    m = fi.Model()
    g = m.index("g", LABELS)
    mu, tau, sigma = m.param("mu"), m.param("tau", lower=0), m.param("sigma", lower=0)
    u = m.latent("u", dist.Normal(0, tau), shape=g.plate)
    m.observe("y", dist.Normal(m.derived("mean", mu + u[g]), sigma), y.ravel())
    return m


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_balanced_design_has_the_anova_estimates_in_any_units(reml, unit):
    fit = fi.mle(one_way(unit * Y), reml=reml)
    within, between = Y.var(axis=1, ddof=1).mean(), Y.mean(axis=1).var(ddof=int(reml))
    expected = [Y.mean(), np.sqrt(between - within / SIZE), np.sqrt(within)]
    assert_allclose(list(fit.estimate.values()), unit * np.array(expected), rtol=1e-7)
    assert fit.se["mu"] == pytest.approx(unit * np.sqrt(between / GROUPS), rel=1e-6)
    assert fit.n_parameters == 3
    assert "mu" in str(fit.summary())


def test_reml_gives_the_fixed_effects_their_generalised_least_squares_covariance():
    x = np.random.default_rng(0).normal(2, 1, Y.size)
    frame = {"y": Y.ravel(), "x": x, "g": LABELS}
    fit = fi.mle(fi.Model.from_formula("y ~ x + (1 | g)", frame), reml=True)
    _, _, tau, sigma = fit.estimate.values()
    design = np.column_stack([np.ones(Y.size), x])
    noise = tau**2 * (LABELS[:, None] == LABELS) + sigma**2 * np.eye(Y.size)
    assert fit.names == ["Intercept", "x", "sd(1|g)", "sigma"]
    assert_allclose(fit.cov[:2, :2], np.linalg.inv(design.T @ np.linalg.solve(noise, design)))
    assert_allclose(np.sqrt(np.diag(fit.cov)), list(fit.se.values()))
    with pytest.raises(fi.UnsupportedError, match="reml=False"):
        fit.profile_interval("x")


@pytest.mark.parametrize("factor", [0.3, 0.7, 2.0, 1e6])
def test_reml_names_redundant_fixed_effects(factor):
    x, z = np.random.default_rng(0).normal(size=(2, Y.size))
    frame = {"y": Y.ravel(), "x": x, "z": z, "again": factor * x, "g": LABELS}
    with pytest.raises(fi.ModelError, match="integrate out x, again:"):
        fi.mle(fi.Model.from_formula("y ~ x + z + again + (1 | g)", frame), reml=True)


def test_conditional_modes_and_predictions_for_old_and_new_groups():
    fit = pickle.loads(pickle.dumps(fi.mle(one_way(Y))))
    mu, tau, sigma = fit.estimate.values()
    variance = 1 / (1 / tau**2 + SIZE / sigma**2)
    modes, sds = fit.conditional("u")
    assert_allclose(modes, variance * SIZE / sigma**2 * (Y.mean(axis=1) - mu))
    assert_allclose(sds, np.sqrt(variance))
    assert fit.estimate["u[g03]"] == pytest.approx(modes[3])
    assert np.all(fit.se["u"] > sds)
    value, se = fit.predict("mean", {"g": ["g03", "new"]})
    assert_allclose(value, [mu + modes[3], mu])
    assert_allclose(se, [fit.se["mean"][3 * SIZE], np.hypot(tau, fit.se["mu"])])
    u = fit.model["u"]
    assert fit.conditional(u["g00"] - u["g01"]).se == pytest.approx(np.sqrt(2 * variance))
    assert fit.conditional(np.cumsum(u)[-1]).se == pytest.approx(np.sqrt(GROUPS * variance))


def test_crossed_predictions_match_the_dense_covariance():
    rng = np.random.default_rng(0)
    a, b = rng.integers(15, size=60), rng.integers(12, size=60)
    y = rng.normal(size=15)[a] + rng.normal(size=12)[b] + rng.normal(size=60)
    frame = {"y": y, "a": a, "b": b}
    fit = fi.mle(fi.Model.from_formula("y ~ 1 + (1 | a) + (1 | b)", frame), reml=True)
    _, sd_a, sd_b, sigma = fit.estimate.values()
    levels = [np.unique(a), np.unique(b)]
    design = np.column_stack([np.ones(60), a[:, None] == levels[0], b[:, None] == levels[1]])
    precisions = np.repeat([0, sd_a**-2, sd_b**-2], [1, *map(len, levels)])
    covariance = np.linalg.inv(design.T @ design / sigma**2 + np.diag(precisions))
    new_a, new_b = (grid.ravel() for grid in np.meshgrid(*levels))
    rows = np.column_stack(
        [np.ones(len(new_a)), new_a[:, None] == levels[0], new_b[:, None] == levels[1]]
    )
    value, sd = fit.conditional("mean", {"a": new_a, "b": new_b})
    assert_allclose(value, rows @ covariance @ design.T @ y / sigma**2)
    assert_allclose(sd, np.sqrt(np.einsum("ij,jk,ik->i", rows, covariance, rows)))


def test_the_profile_interval_is_that_of_the_closed_form_likelihood():
    fit = fi.mle(one_way(Y))

    def profile(tau):
        def loss(log_sigma):
            cov = tau**2 + np.exp(2 * log_sigma) * np.eye(SIZE)
            return -stats.multivariate_normal(np.full(SIZE, Y.mean()), cov).logpdf(Y).sum()

        return -optimize.minimize_scalar(loss, (-1, 1)).fun

    falls = [fit.loglik - profile(end) for end in fit.profile_interval("tau")]
    assert_allclose(falls, stats.chi2.ppf(0.95, 1) / 2, rtol=1e-4)
    with pytest.raises(fi.UnsupportedError, match="depends on a latent"):
        fit.profile_interval("u[g00]")


def test_a_variance_at_zero_is_a_boundary_fit():
    y = Y - 0.95 * Y.mean(axis=1, keepdims=True)
    with pytest.warns(fi.InferenceWarning, match=r"boundary \(tau = 0\)"):
        fit = fi.mle(one_way(y))
    assert (fit.estimate["tau"], fit.check.on_bound) == (0, ("tau",))
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=1e-7)
    assert fit.se["mu"] == pytest.approx(y.std() / np.sqrt(y.size), rel=1e-5)
    lower, upper = fit.profile_interval("tau")
    assert lower == 0 < upper < y.std()


def test_random_slopes_without_variance_leave_their_correlation_unidentified():
    x = np.tile(np.arange(SIZE) - 2.0, (GROUPS, 1))
    y = NOISE[:, 1:] - NOISE[:, 1:].mean(axis=1, keepdims=True)
    y = y - x * (x * y).sum(axis=1, keepdims=True) / 10 + 3 * x
    frame = {"y": y.ravel(), "x": x.ravel(), "g": LABELS}
    with pytest.warns(fi.InferenceWarning, match="boundary"):
        fit = fi.mle(fi.Model.from_formula("y ~ x + (x | g)", frame))
    assert fit.check.on_bound == ("sd(1|g)", "sd(x|g)")
    assert (fit.check.unidentified, fit.check.infinite) == (("corr(1,x|g)",), ())
    assert fit.estimate["x"] == pytest.approx(3)


def test_a_start_near_zero_variance_is_not_taken_for_a_boundary():
    fit = fi.mle(one_way(Y), start={"tau": 1e-30})
    assert fit.loglik == pytest.approx(fi.mle(one_way(Y)).loglik)


def test_a_latent_series_has_the_likelihood_of_its_covariance_matrix():
    rng = np.random.default_rng(1)
    y = dist.AutoRegressive(0.8, 1.0).sample(120, rng) + rng.normal(0, 0.7, 120)
    m = fi.Model()
    rho, scale = m.param("rho", lower=-1, upper=1), m.param("scale", lower=0)
    state = m.latent("state", dist.AutoRegressive(rho, scale), shape=120)
    m.observe("y", dist.Normal(state, m.param("sigma", lower=0)), y)
    fit = fi.mle(m)
    r, s, sigma = fit.estimate.values()
    cov = s**2 / (1 - r**2) * r ** np.abs(np.subtract.outer(*[np.arange(120)] * 2))
    assert fit.loglik == pytest.approx(
        stats.multivariate_normal(cov=cov + sigma**2 * np.eye(120)).logpdf(y)
    )
    assert abs(r - 0.8) < 2.5 * fit.se["rho"]


def filtered_loglik(y, rho, scale):
    """Of 0/1 values whose logits are an AR(1), by the forward algorithm on a grid."""
    sd = scale / np.sqrt(1 - rho**2)
    grid, step = np.linspace(-6 * sd, 6 * sd, 61, retstep=True)
    moves = stats.norm.pdf(grid, rho * grid[:, None], scale) * step
    chances, state = stats.logistic.cdf([-grid, grid]), stats.norm.pdf(grid, 0, sd) * step
    totals = []
    for value in y:
        totals.append(state @ chances[value])
        state = state * chances[value] @ moves / totals[-1]
    return np.log(totals).sum()


def test_the_error_of_laplace_is_measured_on_a_long_chain_written_by_hand():
    rng = np.random.default_rng(1)
    y = rng.binomial(1, stats.logistic.cdf(dist.AutoRegressive(0.9, 0.7).sample(5000, rng)))
    m = fi.Model()
    rho, scale = m.param("rho", lower=-1, upper=1), m.param("scale", lower=0)
    u = m.latent("u", dist.Flat(), shape=len(y))
    m.factor("first", dist.Normal(0, scale / np.sqrt(1 - rho**2)).logpdf(u[0]))
    m.factor("steps", dist.Normal(rho * u[:-1], scale).logpdf(u[1:]))
    m.observe("y", dist.Bernoulli(logit=u), y)
    with pytest.warns(fi.InferenceWarning, match="would move scale"):
        fit = fi.mle(m)
    assert len(fit.surface.split.joint.pattern.rows) == 2 * len(y) - 1
    estimate = np.array(list(fit.estimate.values()))
    exact = filtered_loglik(y, *estimate)
    slopes = [(filtered_loglik(y, *estimate + step) - exact) / 1e-6 for step in 1e-6 * np.eye(2)]
    assert fit.check.loglik_error == pytest.approx(fit.loglik - exact, rel=0.15)
    assert fit.check.shift == pytest.approx((fit.cov @ slopes)[1] / fit.se["scale"], rel=0.1)


def test_fixed_effects_cannot_gain_groups():
    m = fi.Model()
    g = m.index("g", LABELS)
    u = m.latent("u", dist.Normal(0, 0.5), shape=Y.size)
    mean = m.derived("mean", m.param("a", shape=g.plate)[g])
    m.observe("y", dist.Normal(mean + u, m.param("sigma", lower=0)), Y.ravel())
    with pytest.raises(fi.ModelError, match="Only a latent along a plate"):
        fi.mle(m).predict("mean", {"g": np.repeat("new", Y.size)})


def test_a_latent_without_curvature_is_named_as_the_cause():
    m = fi.Model()
    u = m.latent("u", dist.Flat(), shape=2)
    m.observe("y", dist.Normal(u[0] + m.param("mu"), 1), [1.0, 2.0])
    with pytest.raises(fi.InferenceError, match="proper, smooth distribution"):
        fi.mle(m)
