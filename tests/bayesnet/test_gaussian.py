import math

import numpy as np
import pytest
from scipy import stats

import fastinfer as fi
from fastinfer import bayesnet


def diamond():
    net = bayesnet.GaussianNetwork()
    net.add("a", intercept=1.0, sd=2.0)
    net.add("b", intercept=-1.0, parents={"a": 0.5})
    net.add("c", parents={"a": -1.0}, sd=1.5)
    net.add("d", intercept=3.0, parents={"c": -0.7, "b": 2.0}, sd=0.5)
    return net


def moments(net):
    slopes = np.array([[net.coefficients(child).get(p, 0) for p in net] for child in net])
    mixing = np.linalg.inv(np.eye(len(net)) - slopes)
    root = mixing * [net.sd(name) for name in net]
    return mixing @ [net.intercept(name) for name in net], root @ root.T


def textbook(net, row):
    (mean, cov), seen = moments(net), ~np.isnan(row)
    gain = cov[:, seen] @ np.linalg.inv(cov[seen][:, seen])
    normal = stats.multivariate_normal(mean[seen], cov[seen][:, seen]) if seen.any() else None
    log_density = normal.logpdf(row[seen]) if normal else 0.0
    return mean + gain @ (row - mean)[seen], cov - gain @ cov[seen], log_density


@pytest.mark.parametrize("name", ["ecoli70", "magic-niab"])
def test_published_networks_condition_as_the_textbook_says(shared_data, tmp_path, name):
    net = bayesnet.read(shared_data / f"networks/gaussian/{name}.json")
    row = bayesnet.sample(net, 1, rng=0).iloc[0][::4]
    mean, cov, log_density = textbook(net, row.reindex(net.variables).to_numpy())
    answer = bayesnet.query(net, row)
    np.testing.assert_allclose(answer.mean, mean, atol=1e-9)
    np.testing.assert_allclose(answer.cov, cov, atol=1e-9)
    assert answer.log_evidence == pytest.approx(log_density)
    bayesnet.write(net, tmp_path / "copy.json")
    assert bayesnet.read(tmp_path / "copy.json").families == net.families


def test_each_row_has_its_own_gaps():
    net = diamond()
    frame = bayesnet.sample(net, 60, rng=0).mask(np.random.default_rng(0).random((60, 4)) < 0.4)
    expected = [textbook(net, row) for row in frame.to_numpy()]
    logs = bayesnet.log_likelihood(net, frame)
    np.testing.assert_allclose(logs, [e[2] for e in expected], atol=1e-12)
    np.testing.assert_allclose(bayesnet.impute(net, frame), [e[0] for e in expected], atol=1e-12)
    expected = [textbook(net, row) for row in frame.assign(b=np.nan).to_numpy()]
    pairs = [(mean[1], math.sqrt(cov[1, 1])) for mean, cov, _ in expected]
    np.testing.assert_allclose(bayesnet.predict(net, frame, "b"), pairs, atol=1e-12)


def test_very_unequal_scales_keep_their_digits():
    net = bayesnet.GaussianNetwork()
    net.add("x", sd=1e4)
    net.add("y", parents={"x": 1}, sd=1e-5)
    net.add("z", parents={"y": 1}, sd=1e4)
    assert bayesnet.query(net, {"y": 3})["x"] == pytest.approx((3, 1e-5), rel=1e-9)
    assert bayesnet.query(net, {"z": 2})["x"] == pytest.approx((1, 1e4 / math.sqrt(2)), rel=1e-5)


def test_an_intervention_does_not_inform_its_causes():
    net = diamond().do(b=2)
    answer = bayesnet.query(net, {"b": 2})
    assert (answer["a"], answer["b"]) == (pytest.approx((1, 2)), (2, 0))
    assert answer["d"].mean == pytest.approx(3 + 4 + 0.7)
    with pytest.raises(bayesnet.ImpossibleEvidenceError):
        bayesnet.query(net, {"b": 1})


@pytest.mark.parametrize("seen", [math.nan, 2.0])
def test_samples_have_the_right_moments(seen):
    frame = bayesnet.sample(diamond(), 100_000, evidence={"d": seen} if seen > 0 else None, rng=0)
    mean, cov, _ = textbook(diamond(), np.array([math.nan] * 3 + [seen]))
    np.testing.assert_allclose(frame.mean(), mean, atol=0.03)
    np.testing.assert_allclose(frame.cov(), cov, atol=0.1)


def test_a_fit_is_least_squares_and_its_bic_follows():
    frame = bayesnet.sample(diamond(), 500, rng=0) * [1e6, 1, 1e-6, 1] + [0, 1e4, 0, 0]
    net = bayesnet.fit(diamond().dag, frame)
    design = np.column_stack([frame["c"] * 1e6, frame["b"] - 1e4, np.ones(500)])
    solution, [squares], *_ = np.linalg.lstsq(design, frame["d"])
    assert list(net.coefficients("d").values()) == pytest.approx(solution[:2] * [1e6, 1])
    assert net.sd("d") == pytest.approx(math.sqrt(squares / 500))
    total = bayesnet.log_likelihood(net, frame).sum()
    assert net.training.log_likelihood == pytest.approx(total)
    assert bayesnet.score(net, frame) == pytest.approx(total - 12 * math.log(500) / 2)


def test_em_matches_the_closed_form_for_a_cause_missing_at_random():
    frame = bayesnet.sample(diamond(), 2000, rng=0)[["a", "b"]]
    frame.loc[frame["b"] > 0, "a"] = np.nan
    whole = frame.dropna()
    slope, intercept = np.polyfit(whole["b"], whole["a"], 1)
    fitted = bayesnet.fit([("a", "b")], frame, tol=1e-13)
    assert fitted.intercept("a") == pytest.approx(intercept + slope * frame["b"].mean(), abs=1e-4)


@pytest.mark.parametrize("share", [0.0, 0.1])
@pytest.mark.parametrize("method", ["hill_climbing", "pc"])
def test_the_true_class_is_recovered(method, share):
    frame = bayesnet.sample(diamond(), 3000, rng=0)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < share)
    assert bayesnet.learn_structure(frame, method).is_equivalent(diamond().dag)


@pytest.mark.parametrize("share", [0.0, 0.2])
def test_fishers_z_is_that_of_the_residuals_of_the_whole_rows(share):
    frame = bayesnet.sample(diamond(), 300, rng=0)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < share)
    whole = frame[["a", "b", "c"]].dropna()
    b, c = (whole[v] - np.polyval(np.polyfit(whole["a"], whole[v], 1), whole["a"]) for v in "bc")
    z = math.atanh(b.corr(c)) * math.sqrt(len(whole) - 4)
    expected = (z, 2 * stats.norm.sf(abs(z)))
    assert bayesnet.independence_test(frame, "b", "c", ["a"]) == pytest.approx(expected)


def test_degenerate_data_are_explained():
    x = np.random.default_rng(0).normal(size=50)
    with pytest.raises(fi.InputError, match="exact linear function"):
        bayesnet.fit([("x", "y")], {"x": x, "y": 2 * x})
    with pytest.raises(fi.InputError, match="constant"):
        bayesnet.fit([("x", "y")], {"x": x, "y": np.ones(50)})
