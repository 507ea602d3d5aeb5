import pickle

import numpy as np
import pytest
from scipy import stats

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.integration import importance_posterior, pareto
from tests import known_integrals, reference_posteriors


def standardised_errors(post, truth):
    """Return the errors of the log evidence, the means and the sds, in their standard errors."""
    each = [post.moments(name) for name in truth.model.unknown_names]
    mean, sd, mean_error, sd_error = map(np.hstack, zip(*each, strict=True))
    evidence = (post.log_evidence - truth.log_integral) / post.log_evidence_error
    return evidence, (mean - truth.mean) / sd / (mean_error + 1e-9), (sd / truth.sd - 1) / sd_error


@pytest.mark.parametrize(
    ("family", "dim"),
    [
        ("narrow_normal", 30),
        ("mixed_linearly", 4),
        ("several_peaks", 3),
        ("banana", 2),
        ("dirichlet", 5),
        ("small_regression", 4),
        ("slanted_kink", 3),
    ],
)
def test_known_integrals_lie_within_the_stated_errors(family, dim):
    truth = getattr(known_integrals, family)(np.random.default_rng(1), dim)
    post = fi.importance(truth.model, 20_000, rng=0)
    assert post.ess > 8000
    assert np.abs(np.hstack(standardised_errors(post, truth))).max() < 4


def test_standard_errors_are_calibrated():
    truth = known_integrals.dirichlet(np.random.default_rng(3), 2)
    runs = [importance_posterior(truth.model, draws=2001, rng=seed) for seed in range(60)]
    errors = np.array([np.hstack(standardised_errors(post, truth)) for post in runs])
    assert np.abs(errors.mean(axis=0)).max() < 0.5
    assert 0.65 < errors.std(axis=0).min() <= errors.std(axis=0).max() < 1.3


@pytest.mark.parametrize("name", ["wells", "eight_schools"])
def test_reference_posteriors(shared_data, name):
    post = fi.importance(reference_posteriors.model(shared_data, name), 10_000, rng=0)
    for label, known in reference_posteriors.reference(shared_data, name).items():
        allowed = 5 * np.hypot(post.mcse(label), known["mcse_mean"])
        assert np.all(abs(post.mean(label) - known["mean"]) <= allowed)
        assert post.sd(label) == pytest.approx(known["sd"], rel=0.06)


@pytest.mark.parametrize("shape", [-0.4, 0.3, 0.9])
def test_k_hat_recovers_a_pareto_tail(shape):
    ratios = stats.genpareto(shape).ppf((np.arange(40_000) + 0.5) / 40_000)
    assert pareto.smooth(np.log(ratios))[1] == pytest.approx(shape, abs=0.03)


@pytest.mark.slow
def test_smoothing_agrees_with_arviz():
    arviz = pytest.importorskip("arviz")
    if not hasattr(arviz, "psislw"):
        pytest.skip("this ArviZ has no psislw")
    log_ratios = 1.5 * np.random.default_rng(0).normal(size=3000)
    ours, k_hat = pareto.smooth(log_ratios)
    theirs, their_k_hat = arviz.psislw(log_ratios.copy())
    assert k_hat == pytest.approx(float(their_k_hat), abs=1e-9)
    assert ours - np.logaddexp.reduce(ours) == pytest.approx(theirs, abs=1e-9)


def test_a_deep_funnel_fails_the_check():
    m = fi.Model()
    m.param("x", dist.Normal(0, np.exp(m.param("v", dist.Normal(0, 3)) / 2)), shape=9)
    with pytest.warns(fi.InferenceWarning, match="fi.sample") as caught:
        assert fi.importance(m, rng=0).check.passed is False
    assert len(caught) == 1


def test_too_few_draws_fail_and_the_advice_mends_it():
    m = known_integrals.dirichlet(np.random.default_rng(3), 2).model
    with pytest.warns(fi.InferenceWarning, match=r"try draws=\d+") as caught:
        fi.importance(m, 200, rng=0)
    advised = int(str(caught[0].message).partition("draws=")[2].partition(",")[0])
    assert fi.importance(m, advised, rng=0).check.passed


def test_an_improper_posterior_fails(heart_model):
    with pytest.warns(fi.InferenceWarning, match="improper"):
        fi.importance(heart_model(), rng=0)


def test_the_seed_alone_decides_the_draws():
    m = known_integrals.banana(np.random.default_rng(0), 2).model
    one, two, other = (
        importance_posterior(m, draws=30_001, rng=seed, threads=threads)
        for seed, threads in [(5, 1), (5, 3), (6, 1)]
    )
    assert one.draws("x").shape == (1, 30_001, 2)
    np.testing.assert_array_equal(one.draws("x"), two.draws("x"))
    assert one.log_evidence == two.log_evidence != other.log_evidence
    assert str(pickle.loads(pickle.dumps(one)).summary()) == str(one.summary())


@pytest.mark.parametrize(
    ("size", "draws", "message"),
    [
        (1, 0, "draws must be"),
        (1, 150.5, "draws must be"),
        (1001, 4000, "at most 1,000 unknowns.*fi.sample"),
        (10, 1e13, "memory"),
    ],
)
def test_bad_requests_are_refused(size, draws, message):
    m = fi.Model()
    m.param("x", dist.Normal(0, 1), shape=size)
    with pytest.raises(fi.InputError, match=message):
        fi.importance(m, draws)
