import pickle
import warnings

import numpy as np
import pytest
from scipy import special, stats

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.automatic import choice
from fastinfer.inference.automatic.bridge import bridge_evidence
from fastinfer.inference.integration import survey
from fastinfer.inference.integration.weighted import Sampler
from tests import hard_posteriors as hard
from tests import reference_posteriors as rp

SEEDS = [[0], pytest.param(range(1, 4), marks=pytest.mark.slow)]


def rates(count):
    """Gamma-Poisson rates, with their exact moments and evidence."""
    m, counts = fi.Model(), np.arange(count) % 3
    m.observe("y", dist.Poisson(m.param("rate", dist.Gamma(1, 1), shape=count)), counts)
    truth = {"rate": ((1 + counts) / 2, np.sqrt(1 + counts) / 2)}
    return m, truth, stats.nbinom.logpmf(counts, 1, 0.5).sum()


@pytest.mark.parametrize(
    ("count", "method", "rejected"),
    [
        (2, "quadrature", []),
        (4, "importance", ["quadrature"]),
        (80, "nuts", ["quadrature", "importance"]),
    ],
)
def test_the_cheapest_method_answers_and_says_why(count, method, rejected):
    model, truth, log_evidence = rates(count)
    post = fi.infer(model, evidence=True, rng=0)
    assert (post.method, list(post.rejected)) == (method, rejected)
    assert all(why in str(post.summary()) for why in post.rejected.values())
    assert max(hard.worst_errors(post, truth)) < 0.1
    assert post.log_evidence == pytest.approx(log_evidence, abs=4 * post.log_evidence_error + 1e-9)
    assert pickle.loads(pickle.dumps(post)).rejected == post.rejected


@pytest.mark.parametrize("count", [4, 80])
def test_more_accuracy_can_be_asked_for(count):
    model, truth, _ = rates(count)
    post = fi.infer(model, accuracy=0.015, rng=1)
    assert max(post.check.mean_mcse, post.check.sd_mcse) <= 0.0075
    assert max(hard.worst_errors(post, truth)) < 0.03


def test_the_budget_ends_with_one_warning():
    with pytest.warns(fi.InferenceWarning, match="budget") as caught:
        post = fi.infer(rates(80)[0], accuracy=0.001, max_draws=8000, rng=2)
    assert len(caught) == 1
    assert post.draws("rate")[..., 0].size <= 8000


def test_threads_do_not_change_the_answer():
    one, two = (fi.infer(rates(80)[0], rng=3, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.draws("rate"), two.draws("rate"))


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * n.startswith("gp")) for n in rp.NAMES]
)
def test_reference_posteriors_pass_and_are_right(shared_data, name, seeds):
    model = rp.model(shared_data, name)
    truth = {q: (each["mean"], each["sd"]) for q, each in rp.reference(shared_data, name).items()}
    for seed in seeds:
        assert max(hard.worst_errors(fi.infer(model, rng=seed), truth)) < 0.12


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("name", hard.MUST_PASS)
def test_hard_cases_pass_and_are_right(name, seeds):
    model, truth = hard.MUST_PASS[name]()
    for seed in seeds:
        assert max(hard.worst_errors(fi.infer(model, rng=seed), truth)) < 0.15


@pytest.mark.parametrize("max_draws", [16_000, pytest.param(400_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", hard.MAY_FAIL)
def test_harder_cases_are_right_or_say_so(name, max_draws):
    model, truth = hard.MAY_FAIL[name]()
    with warnings.catch_warnings(record=True, action="always") as caught:
        post = fi.infer(model, max_draws=max_draws, rng=0)
    assert len(caught) == (not post.check.passed)
    assert not post.check.passed or max(hard.worst_errors(post, truth)) < 0.15


def test_nested_laplace_answers_where_latents_make_a_funnel():
    model, truth = hard.centred_groups(12, 4.0, latent=True)
    post = fi.infer(model, rng=0)
    assert (post.method, "nuts" in post.rejected) == ("nested laplace", True)
    assert max(hard.worst_errors(post, truth)) < 0.1


def test_the_neck_of_a_funnel_is_not_searched_as_a_peak(monkeypatch):
    found = []
    monkeypatch.setattr(choice, "survey", lambda *args: found.append(survey(*args)) or found[0])
    rng, m, group = np.random.default_rng(5), fi.Model(), np.repeat(np.arange(15), 8)
    effects, x = rng.normal(0, 0.7, 15), rng.normal(size=120)
    a, b = m.param("a", dist.Normal(0, 2)), m.param("b", dist.Normal(0, 2))
    u = m.latent("u", dist.Normal(0, m.param("s", dist.HalfNormal(1))), shape=15)
    counts = rng.poisson(np.exp(0.5 + 0.3 * x + effects[group]))
    m.observe("y", dist.Poisson(log_rate=a + b * x + u[group]), counts)
    assert "funnel" in fi.infer(m, rng=0).rejected["importance"]
    assert len(found[0].peaks) == 1


def test_a_skewed_regression_needs_one_round_of_draws(monkeypatch):
    monkeypatch.setattr(Sampler, "refit", lambda *_: pytest.fail("the proposal was refitted"))
    rng, m = np.random.default_rng(9), fi.Model()
    X, y = rng.normal(size=(45, 7)), rng.normal(size=45)
    m.observe("y", dist.Normal(X @ m.param("b", shape=7), m.param("s", lower=0)), y)
    mean, (squares,) = np.linalg.lstsq(X, y)[:2]
    truth = {"b": (mean, np.sqrt(squares / 35 * np.linalg.inv(X.T @ X).diagonal()))}
    post = fi.infer(m, rng=0)
    assert post.method == "importance"
    assert max(hard.worst_errors(post, truth)) < 0.08


def test_the_errors_of_derived_quantities_are_held_to_the_aim():
    m = rates(80)[0]
    m.derived("cube", m["rate"][2] ** 3)
    post = fi.infer(m, rng=0)
    error = post.diagnostics("cube").mcse_sd / post.sd("cube")
    assert post.check.sd_mcse == pytest.approx(error, rel=0.15)


def test_an_improper_posterior_fails():
    m = fi.Model()
    m.observe("y", dist.Bernoulli(logit=m.param("b", shape=4)), [1, 1, 0, 1])
    with pytest.warns(fi.InferenceWarning, match="improper"):
        fi.infer(m, rng=4)


def test_a_callable_without_a_gradient_is_answered():
    post = fi.infer(fi.Model.from_callable(lambda x: -np.sum((x - 1) ** 2) / 8, np.zeros(4)), rng=5)
    assert max(hard.worst_errors(post, {"x": (1, 2)})) < 0.1


def test_the_error_of_bridge_sampling_is_calibrated():
    shapes, rng = np.linspace(0.7, 3, 6), np.random.default_rng(6)
    density = fi.Model.from_function(lambda x: shapes @ x - np.exp(x).sum(), np.zeros(6)).compile()
    found = [
        bridge_evidence(density, np.log(rng.gamma(shapes, size=(4, 300, 6))), rng, 1)
        for _ in range(60)
    ]
    scores = [(value - special.gammaln(shapes).sum()) / error for value, error in found]
    assert abs(np.mean(scores)) < 0.4
    assert np.std(scores) == pytest.approx(1, abs=0.25)


def test_compare_methods_measures_each_against_the_best():
    model, truth, log_evidence = rates(2)
    comparison = fi.compare_methods(model, rng=7)
    table = comparison.table
    assert comparison.reference == "quadrature"
    assert len(table) == 6
    for method, post in comparison.posteriors.items():
        errors = table[method, "mean_error"], table[method, "sd_error"]
        assert errors == pytest.approx(hard.worst_errors(post, truth), abs=1e-6)
    assert table["nuts", "log_evidence"] == pytest.approx(log_evidence, abs=0.02)
    assert table["mean_field", "log_evidence"] < log_evidence
    assert comparison.estimates("sd")["rate[0]", "quadrature"] == pytest.approx(0.5)
    assert [len(ax.lines) for ax in comparison.plot().axes] == [6, 6]


def test_compare_methods_says_what_does_not_apply():
    comparison = fi.compare_methods(rates(6)[0], ["quadrature", "importance"], rng=8)
    assert list(comparison.posteriors) == ["importance"]
    assert "not by quadrature: There are 6 unknowns" in repr(comparison)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: fi.infer(m, accuracy=0), "accuracy"),
        (lambda m: fi.infer(np.sin), "from_function"),
        (lambda m: fi.infer(fi.Model()), "no unknowns"),
        (lambda m: fi.compare_methods(m, ["advi"]), "methods must be"),
        (lambda m: fi.compare_methods(m, []), "methods must be"),
        (lambda m: fi.compare_methods(m, None), "methods must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(fi.FastinferError, match=message):
        call(rates(1)[0])
