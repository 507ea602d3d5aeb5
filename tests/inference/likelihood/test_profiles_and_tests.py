"""Profiles of expressions, likelihood-ratio tests, tables and plots."""

import numpy as np
import pytest
from scipy import stats

import fastinfer as fi
from fastinfer import dist
from tests import likelihood_models as models
from tests.likelihood_models import regression, with_intercept

Z = stats.norm.ppf(0.975)
SAMPLE = np.array([1.2, 0.7, 3.1, 2.2, 1.9, 1.4])


def two_means(first, second):
    m = fi.Model()
    mean = m.param("mean", shape=2)
    m.observe("y", dist.Normal(mean, 1), [first, second])
    return fi.mle(m), mean


@pytest.mark.parametrize("denominator", [2.3, 3.0, 30.0])
def test_the_profile_of_a_ratio_is_fiellers_interval(denominator):
    fit, mean = two_means(5.0, denominator)
    fieller = np.sort(np.roots([denominator**2 - Z**2, -10 * denominator, 25 - Z**2]))
    assert fit.profile_interval(mean[0] / mean[1]) == pytest.approx(fieller, rel=1e-6)


def test_the_profile_of_a_square_stops_at_zero():
    fit, mean = two_means(0.5, 4.0)
    lower, upper = fit.profile_interval(mean**2)
    np.testing.assert_allclose(lower, [0, (4 - Z) ** 2], atol=1e-5)
    np.testing.assert_allclose(upper, [(0.5 + Z) ** 2, (4 + Z) ** 2], rtol=1e-6)


def test_intervals_follow_a_falling_transformation():
    fit = fi.fit_distribution(dist.Gamma, SAMPLE)
    lower, upper = fit.profile_interval("rate")
    assert fit.profile_interval(1 / fit.model["rate"]) == pytest.approx((1 / upper, 1 / lower))


@pytest.mark.parametrize("level", [0.1, 0.95, 0.9999])
def test_a_normal_mean_from_few_values(level):
    fit = fi.fit_distribution(dist.Normal, SAMPLE)
    reach = SAMPLE.std() * np.sqrt(np.expm1(stats.chi2.ppf(level, 1) / 6))
    assert fit.profile_interval("loc", level) == pytest.approx(
        SAMPLE.mean() + np.array([-reach, reach])
    )


def test_the_curve_is_the_profile_likelihood():
    fit = fi.fit_distribution(dist.Normal, SAMPLE)
    values, heights = fit.profile("loc", fall=3, points=11)
    expected = -3 * np.log1p((values - SAMPLE.mean()) ** 2 / SAMPLE.var())
    np.testing.assert_allclose(heights - fit.loglik, expected, atol=1e-8)
    assert (len(values), expected[0], expected[-1]) == pytest.approx((11, -3, -3))


def test_a_profile_that_rises_above_the_fit_warns():
    m = fi.Model()
    m.observe("x", dist.Cauchy(m.param("loc", init=-2), 1), [-2.0, 2.0, 2.1, -2.1, 2.2])
    with pytest.warns(fi.InferenceWarning, match="only a local maximum"):
        fi.mle(m, starts=1).profile_interval("loc")


def test_likelihood_ratio_is_the_g_test():
    counts = np.array([18, 25, 37])
    null = regression(models.poisson, np.ones((3, 1)), counts)
    full = fi.mle(regression(models.poisson, np.eye(3), counts))
    expected = stats.power_divergence(counts, lambda_=0)
    for test in (fi.likelihood_ratio_test(null, full), fi.likelihood_ratio_test(full, null)):
        assert (test.statistic, test.df, test.p_value) == pytest.approx(
            (expected[0], 2, expected[1])
        )


def test_a_conditioned_model_is_a_null():
    m = fi.Model()
    m.observe("y", dist.Normal(m.param("mu", dist.Normal(0, 9)), m.param("sd", lower=0)), SAMPLE)
    test = fi.likelihood_ratio_test(m.condition(mu=1.0), m)
    assert test.statistic == pytest.approx(6 * np.log(np.mean((SAMPLE - 1) ** 2) / SAMPLE.var()))


def test_a_null_on_the_boundary_halves_the_p_value():
    counts = [0, 1, 9, 3, 0, 4, 2, 7]
    fits = [fi.fit_distribution(family, counts) for family in (dist.Poisson, dist.NegativeBinomial)]
    test = fi.likelihood_ratio_test(*fits, boundary=True)
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)


def test_fits_that_cannot_be_compared_are_refused():
    gamma = fi.fit_distribution(dist.Gamma, SAMPLE)
    with pytest.raises(fi.ModelError, match="different observations"):
        fi.likelihood_ratio_test(fi.fit_distribution(dist.Exponential, SAMPLE[1:]), gamma)
    with pytest.raises(fi.ModelError, match="equally many"):
        fi.likelihood_ratio_test(fi.fit_distribution(dist.Weibull, SAMPLE), gamma)
    with pytest.raises(fi.ModelError, match="fits worse"):
        fi.likelihood_ratio_test(
            fi.fit_distribution(dist.Gamma, SAMPLE, shape=5),
            fi.fit_distribution(dist.Cauchy, SAMPLE),
        )


def test_the_summary_lists_parameters_and_derived_names():
    m = regression(models.normal, with_intercept(np.arange(6)), SAMPLE)
    m.derived("variance", m["sigma"] ** 2)
    fit = fi.mle(m)
    table = fit.summary(level=0.9)
    assert table.labels == ("beta[0]", "beta[1]", "sigma", "variance")
    assert table["variance", "estimate"] == pytest.approx(fit.estimate["sigma"] ** 2)
    assert table["beta[1]", "95%"] == pytest.approx(fit.wald_interval("beta", 0.9)[1][1])
    assert f"AIC {fit.aic:.2f}" in str(table)
    assert fit.summary({"twice": 2 * m["beta"]}).labels == ("twice[0]", "twice[1]")


def test_the_plot_draws_each_profile():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    fit = fi.fit_distribution(dist.Exponential, SAMPLE)
    figure = fit.plot()
    (ax,) = figure.axes
    rates, heights = ax.lines[0].get_data()
    np.testing.assert_allclose(heights + fit.loglik, 6 * np.log(rates) - rates * SAMPLE.sum())
    assert ax.get_xlabel() == "rate"
    pyplot.close(figure)
