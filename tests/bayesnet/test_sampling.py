import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastinfer as fi
from fastinfer import bayesnet
from tests.bayesnet import examples
from tests.bayesnet.examples import enumerate_joint, marginal_of, sprinkler


def assert_follows(frame, table):
    counts = np.zeros(table.shape)
    np.add.at(counts, tuple(frame[name].cat.codes for name in frame), 1)
    expected = table / table.sum() * len(frame)
    assert not counts[expected == 0].any()
    misfit = ((counts - expected)[expected > 5] ** 2 / expected[expected > 5]).sum()
    assert 1e-4 < stats.chi2.sf(misfit, (expected > 5).sum() - 1) < 1 - 1e-4


@pytest.mark.parametrize(("count", "most_states"), [(6, 4), (2, 300)])
def test_samples_follow_the_joint_distribution(count, most_states):
    net = examples.random_network(np.random.default_rng(5), count, most_states, zeros=0.2)
    frame = bayesnet.sample(net, 300_001, rng=0)
    assert {name: list(frame[name].cat.categories) for name in frame} == {
        name: net.states(name) for name in net
    }
    assert_follows(frame, enumerate_joint(net))


def test_conditional_samples_and_imputations_follow_the_posterior():
    net, evidence = sprinkler(), {"wet": "yes", "cloudy": [0.2, 1.0]}
    frame = bayesnet.sample(net, 20_000, evidence=evidence, rng=0)
    assert_follows(frame, enumerate_joint(net, evidence))
    filled = bayesnet.impute(net, {"wet": ["yes"] * 5000}, "sample", rng=0)
    assert_follows(filled[net.variables], enumerate_joint(net, {"wet": "yes"}))


def test_polars_gets_the_same_draws_as_enums():
    pl = pytest.importorskip("polars")
    frame = bayesnet.sample(sprinkler(), 50, rng=0, backend="polars")
    assert frame.schema["rain"] == pl.Enum(["no", "yes"])
    assert frame.to_dict(as_series=False) == bayesnet.sample(sprinkler(), 50, rng=0).to_dict("list")


def test_a_sample_can_be_edited_and_an_absurd_one_is_refused():
    frame = bayesnet.sample(sprinkler(), 5, rng=0)
    frame.loc[0, "rain"] = None
    assert frame.isna().sum().tolist() == [0, 0, 1, 0]
    assert not pd.isna(bayesnet.sample(sprinkler(), 5, rng=0).loc[0, "rain"])
    with pytest.raises(fi.LimitError):
        bayesnet.sample(sprinkler(), 10**15)


@pytest.mark.parametrize(("method", "draws"), [("likelihood_weighting", 3000), ("gibbs", 200)])
def test_standard_errors_are_calibrated(method, draws):
    net, evidence = sprinkler(), {"wet": "yes", "rain": [1.0, 0.3]}
    table = enumerate_joint(net, evidence)
    truth, scores, evidence_scores = marginal_of(net, table, "cloudy")[1], [], []
    for seed in range(80):
        answer = bayesnet.query(net, evidence, "cloudy", method=method, draws=draws, rng=seed)
        scores.append((answer["cloudy"]["yes"] - truth) / answer["cloudy"].se["yes"])
        if answer.log_evidence is not None:
            error = answer.log_evidence - np.log(table.sum())
            evidence_scores.append(error / answer.log_evidence_error)
    for some in filter(None, [scores, evidence_scores]):
        assert abs(np.mean(some)) < 0.4
        assert 0.75 < np.std(some) < 1.35


def test_gibbs_is_not_trapped_by_deterministic_tables():
    net = bayesnet.Network()
    net.add("a", 2, [0.98, 0.02])
    net.add("copy", 2, np.eye(2), ["a"])
    net.add("sign", 2, [[0.7, 0.3], [0.2, 0.8]], ["copy"])
    answer = bayesnet.query(net, {"sign": 1}, method="gibbs", rng=0)
    assert answer["a"][1] == pytest.approx(0.016 / 0.31, abs=4 * answer["a"].se["1"])
    assert answer["a"].se["1"] < 0.01


def test_gibbs_says_when_its_chains_disagree():
    net, _ = examples.tug_of_war(60)
    for child in range(60):
        net.add(f"d{child}", 2, np.full((2, 2), 0.5), [f"c{child}"])
    net.add("key", 500, np.full(500, 1 / 500))
    net.add("lock", 2, np.eye(2)[np.minimum(np.arange(500), 1)], ["key"])
    evidence = {"lock": 0} | {f"d{child}": 0 for child in range(60)}
    with pytest.warns(fi.InferenceWarning, match="disagree"):
        answer = bayesnet.query(net, evidence, "class", method="gibbs", draws=20, warmup=0, rng=0)
    assert answer.check.passed is False


def test_likelihood_weighting_says_when_a_few_weights_dominate():
    net = bayesnet.Network()
    net.add("rare", 2, [1 - 1e-4, 1e-4])
    net.add("sign", 2, [[1 - 1e-9, 1e-9], [0, 1]], ["rare"])
    with pytest.warns(fi.InferenceWarning, match="effective draws"):
        assert not bayesnet.query(net, {"sign": 1}, method="likelihood_weighting", rng=0).check


@pytest.mark.parametrize("method", ["likelihood_weighting", "gibbs"])
@pytest.mark.parametrize(("side", "against"), [(2, "exact"), (24, "loopy")])
def test_a_sampler_fails_its_check_if_it_never_meets_the_likeliest_cause(method, side, against):
    net, corner = examples.grid(side), f"{side - 1},{side - 1}"
    net.add("rare", 2, [1 - 1e-9, 1e-9])
    net.add("copy", 2, np.eye(2), ["rare"])
    net.add("sign", 2, [[1 - 1e-11, 1e-11], [0, 1]], ["copy"])
    net.add("effect", 2, [[0.7, 0.3], [0.4, 0.6]], ["copy"])
    options = {"method": method, "draws": 400, "rng": 0}
    assert bayesnet.query(net, {corner: 0, "sign": 0}, "effect", **options).check.passed
    with pytest.warns(fi.InferenceWarning, match="take more draws"):
        answer = bayesnet.query(net, {corner: 0, "sign": 1}, "effect", **options)
    assert (answer.check.passed, answer.check.against) == (False, against)
    assert bayesnet.query(net, {"sign": 1}, "effect", check=False, **options).check.passed is None


@pytest.mark.parametrize("method", ["likelihood_weighting", "gibbs"])
def test_a_state_that_was_never_drawn_still_has_an_error(method):
    net = bayesnet.Network()
    net.add("rare", 2, [1 - 1e-8, 1e-8])
    net.add("copy", 2, np.eye(2), ["rare"])
    answer = bayesnet.query(net, method=method, rng=0)
    assert answer["copy"]["1"] == 0
    assert 1e-6 < answer["copy"].se["1"] < 1e-4


@pytest.mark.parametrize("method", ["likelihood_weighting", "gibbs", "mean_field", "loopy"])
def test_approximate_methods_name_impossible_evidence(method):
    with pytest.raises(bayesnet.ImpossibleEvidenceError):
        bayesnet.query(sprinkler(), {"sprinkler": "no", "rain": "no", "wet": "yes"}, method=method)


def test_loopy_is_exact_on_a_tree():
    rng = np.random.default_rng(0)
    net = examples.random_network(rng, 9, most_parents=1, zeros=0.2)
    net.add("both", 2, rng.dirichlet([1, 1], len(net.states("v8"))), ["v8"])
    evidence = {"both": "1", "v4": rng.random(len(net.states("v4")))}
    answer, table = bayesnet.query(net, evidence, method="loopy"), enumerate_joint(net, evidence)
    assert answer.log_evidence == pytest.approx(np.log(table.sum()), abs=1e-7)
    for name in net:
        np.testing.assert_allclose(answer[name], marginal_of(net, table, name), atol=1e-7)


@pytest.mark.filterwarnings("ignore::fastinfer.InferenceWarning")
def test_mean_field_reports_its_true_bound_and_its_true_error():
    verdicts = set()
    for seed in range(8):
        net = examples.random_network(np.random.default_rng(seed), 6, zeros=0.15 * (seed % 2))
        evidence = {"v5": bayesnet.query(net)["v5"].mode}
        answer = bayesnet.query(net, evidence, method="mean_field")
        table, q = enumerate_joint(net, evidence), np.ones(())
        for name in net:
            q = np.multiply.outer(q, answer[name].probabilities)
        bound = q[q > 1e-200] @ np.log(table[q > 1e-200] / q[q > 1e-200])
        assert answer.log_evidence == pytest.approx(bound)
        error = max(np.abs(answer[v].probabilities - marginal_of(net, table, v)).max() for v in net)
        assert answer.check.error == pytest.approx(error)
        verdicts.add(answer.check.passed)
    assert verdicts == {True, False}


def test_loopy_is_checked_by_sampling_where_exact_inference_cannot_go():
    answer = bayesnet.query(examples.grid(24), {"23,23": 0}, "12,12", method="loopy")
    assert answer.check.against == "likelihood_weighting"
    assert answer.check.passed
