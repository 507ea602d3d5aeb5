import numpy as np
import pytest
from scipy import special

import fastinfer as fi
from fastinfer import cavi


def clusters(rows, dim=2, count=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(count, size=rows)
    centres = rng.normal(size=(count, dim)) + 20 * np.cos(
        np.outer(range(count), range(1, dim + 1)) * 1.3
    )
    roots = rng.normal(0, 0.4, (count, dim, dim))
    return centres[labels] + np.einsum(
        "nij,nj->ni", roots[labels] + np.eye(dim), rng.normal(size=(rows, dim))
    ), labels


def test_one_component_gives_the_exact_evidence():
    data, _ = clusters(30, dim=3)
    fit = cavi.gaussian_mixture(data, 1, prior_mean=0, prior_count=2, prior_dof=5, prior_scatter=3)
    mean = data.mean(axis=0)
    scatter = 3 * np.eye(3) + 30 * np.cov(data.T, bias=True) + 60 / 32 * np.outer(mean, mean)
    evidence = special.multigammaln(17.5, 3) - special.multigammaln(2.5, 3) - 45 * np.log(np.pi)
    evidence += 2.5 * np.log(27) - 17.5 * np.linalg.slogdet(scatter)[1] + 1.5 * np.log(2 / 32)
    assert fit.elbo == pytest.approx(evidence)


def test_the_predictive_density_is_a_ratio_of_evidences():
    data, _ = clusters(20)
    priors = {"prior_mean": [1, 2], "prior_count": 1, "prior_scatter": 4}
    most, every = (cavi.gaussian_mixture(rows, 1, **priors) for rows in (data[:-1], data))
    assert most.logpdf(data[-1:]) == pytest.approx(every.elbo - most.elbo)


def test_the_elbo_of_separate_clusters_is_that_of_their_labelling():
    groups = [clusters(size, count=1, seed=size)[0] + 1e3 * size for size in (12, 7)]
    priors = {"prior_mean": 0, "prior_count": 1e-9, "prior_scatter": 2}
    labelling = special.betaln(12.7, 7.7) - special.betaln(0.7, 0.7)
    apart = sum(cavi.gaussian_mixture(group, 1, **priors).elbo for group in groups)
    fit = cavi.gaussian_mixture(np.vstack(groups), 2, concentration=0.7, rng=0, **priors)
    assert fit.elbo == pytest.approx(apart + labelling)


def test_spare_components_are_emptied_and_the_elbo_never_falls():
    data, labels = clusters(1500)
    fit = cavi.gaussian_mixture(data, 8, rng=0)
    assert fit.check.passed
    assert np.diff(fit.elbo_trace).min() > -1e-8
    assert (fit.counts > 1).sum() == 3
    assert len(set(zip(labels, fit.labels(data), strict=True))) == 3


def test_it_agrees_with_scikit_learn():
    peer = pytest.importorskip("sklearn.mixture").BayesianGaussianMixture(
        n_components=3,
        weight_concentration_prior_type="dirichlet_distribution",
        tol=1e-9,
        random_state=0,
    )
    data, _ = clusters(900, dim=4)
    priors = {"prior_count": 1, "prior_scatter": np.cov(data.T)}
    fit = cavi.gaussian_mixture(data, 3, tol=1e-12, rng=0, **priors)
    order = np.argsort(-peer.fit(data).weights_)
    np.testing.assert_allclose(fit.means, peer.means_[order], atol=1e-5)
    np.testing.assert_allclose(fit.covariances, peer.covariances_[order], atol=1e-4)
    np.testing.assert_allclose(
        fit.responsibilities(data), peer.predict_proba(data)[:, order], atol=1e-4
    )


def test_results_do_not_depend_on_threads_or_units():
    data, _ = clusters(60_000, dim=5, count=4)
    one, two = (cavi.gaussian_mixture(data, 4, rng=1, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.means, two.means)
    units = np.array([1e-9, 1, 1e9, 1, 1])
    moved = cavi.gaussian_mixture((data + 1e6) * units, 4, rng=1)
    np.testing.assert_allclose(moved.means / units - 1e6, one.means, atol=1e-5)


def test_constant_and_repeated_columns():
    data, labels = clusters(300)
    awkward = np.column_stack([data, data[:, 0], np.full(300, 0.1)])
    found = cavi.gaussian_mixture(awkward, 3, rng=0).labels(awkward)
    assert len(set(zip(labels, found, strict=True))) == 3
    np.testing.assert_allclose(cavi.gaussian_mixture(np.ones((9, 2)), 2, rng=0).means, 1)


def test_running_out_of_iterations_warns():
    with pytest.warns(fi.InferenceWarning, match="max_iterations"):
        cavi.gaussian_mixture(clusters(300)[0], 6, max_iterations=2, rng=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": 11}, "only 10 rows"),
        ({"prior_dof": 1}, "above 1"),
        ({"prior_scatter": [[1, 2], [2, 1]]}, "positive definite"),
        ({"prior_mean": [1, 2, 3]}, "2 columns"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(fi.InputError, match=message):
        cavi.gaussian_mixture(clusters(10)[0], **{"components": 2, **options})


def test_the_plot_shows_only_components_in_use():
    data, _ = clusters(600)
    assert len(cavi.gaussian_mixture(data, 6, rng=0).plot(data).axes[0].lines) == 6


@pytest.mark.parametrize("gap", [10, 1000])
def test_the_gaps_between_clusters_do_not_swell_them(gap):
    groups = np.random.default_rng(1).normal(gap * np.arange(3)[:, None], 1, (3, 100))
    fit = cavi.gaussian_mixture(groups.ravel(), 3, rng=0)
    sds = np.sqrt(fit.covariances.ravel())[np.argsort(fit.means.ravel())]
    np.testing.assert_allclose(sds, groups.std(axis=1), rtol=0.02)


def test_an_outlier_does_not_merge_the_clusters():
    data, labels = clusters(600)
    fit = cavi.gaussian_mixture(np.vstack([data, [1e5, 1e5]]), 5, rng=0)
    assert len(set(fit.labels(data))) == len(set(zip(labels, fit.labels(data), strict=True))) == 3


def test_values_too_small_to_square_are_refused():
    with pytest.raises(fi.InputError, match="rescale"):
        cavi.gaussian_mixture(clusters(10)[0] * 1e-170, 2)
