import pickle

import numpy as np
import pandas as pd
import pytest

import fastinfer as fi
from fastinfer import bayesnet
from tests.bayesnet.examples import assert_same_network, enumerate_joint, marginal_of, sprinkler


def test_a_table_has_its_parents_axes_first():
    net = sprinkler()
    assert net.dag.parents("wet") == ["sprinkler", "rain"]
    assert net.table("wet")[1, 1].tolist() == [0.01, 0.99]
    assert net.n_parameters == net.dag.n_parameters() == 9


def test_tables_are_copied_and_changes_reach_compiled_queries():
    table, net = np.array([0.25, 0.75]), bayesnet.Network()
    net.add("a", 2, table)
    table[:] = net.table("a")[:] = 0
    assert bayesnet.query(net)["a"][1] == 0.75
    net.set_table("a", [0.5, 0.5])
    net.add("b", 2, np.eye(2), "a")
    assert bayesnet.query(net)["b"][1] == 0.5
    assert_same_network(pickle.loads(pickle.dumps(net)), net)


def test_rounded_rows_are_renormalised():
    net = bayesnet.Network()
    net.add("a", 3, [0.333, 0.333, 0.333])
    np.testing.assert_allclose(net.table("a"), 1 / 3, rtol=1e-15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x", 2, [[0.5, 0.5], [0.5, 0.4]], ["rain"]), r"P\(x \| rain=yes\) sums to 0.9"),
        (("x", 2, [1.5, -0.5]), "-0.5"),
        (("x", 2, [np.nan, 1]), "nan"),
        (("x", 3, np.full((3, 2), 1 / 3), ["rain"]), r"needs \(2, 3\)"),
        (("x", 2, [[1], [0, 1]], ["rain"]), "must be numbers"),
        (("x", ["a", "a"], [0.5, 0.5]), "twice"),
        (("x", "ab", [0.5, 0.5]), "list"),
        (("x", 10**20, [1]), "states"),
        (("x", 2, np.eye(2), ["rian"]), "Did you mean 'rain'"),
        (("x", 2, np.eye(2), ["x"]), "cycle"),
        (("x", 2, np.eye(2), {"rain", "wet"}), "order"),
        (("rain", 2, [0.5, 0.5]), "already"),
    ],
)
def test_a_bad_variable_is_explained_and_leaves_no_trace(arguments, message):
    net = sprinkler()
    with pytest.raises(fi.FastinferError, match=message):
        net.add(*arguments)
    assert_same_network(net, sprinkler())


def test_an_intervention_is_the_back_door_formula():
    net = sprinkler()
    by_cloud = marginal_of(net, enumerate_joint(net, {"sprinkler": "yes"}), "cloudy", "wet")
    adjusted = net.table("cloudy") @ (by_cloud / by_cloud.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(bayesnet.query(net.do(sprinkler="yes"))["wet"], adjusted)
    assert net.dag.parents("sprinkler") == ["cloudy"]


def noisy_or(causes):
    rng, net = np.random.default_rng(0), bayesnet.Network()
    priors, chances = rng.uniform(0.01, 0.1, causes), rng.uniform(0.2, 0.9, causes)
    for cause, prior in enumerate(priors):
        net.add(f"c{cause}", 2, [1 - prior, prior])
    net.add_noisy_or("effect", 2, dict(zip(net.variables, chances, strict=True)), leak=0.05)
    return net, priors, chances


@pytest.mark.parametrize("causes", [3, 10, 200])
def test_noisy_or_matches_its_closed_form_with_any_number_of_causes(causes):
    net, priors, chances = noisy_or(causes)
    off = 0.95 * np.prod(1 - priors * chances)
    off_given_first = off * (1 - chances[0]) / (1 - priors[0] * chances[0])
    answer = bayesnet.query(net, {"effect": 1})
    assert list(answer) == net.variables
    assert answer.log_evidence == pytest.approx(np.log1p(-off), abs=1e-13)
    assert answer["c0"][1] == pytest.approx(priors[0] * (1 - off_given_first) / (1 - off))
    assert (bayesnet.sample(net, 4000, rng=0)["effect"] == "0").mean() == pytest.approx(
        off, abs=0.03
    )


def test_the_best_explanation_of_a_noisy_or_uses_its_table():
    net, *_ = noisy_or(10)
    best = bayesnet.most_probable(net, {"effect": 1})
    assert np.exp(best.log_probability) == pytest.approx(
        enumerate_joint(net, {"effect": "1"}).max()
    )


def test_a_logistic_node_takes_a_weight_per_state():
    net = sprinkler()
    net.add("level", ["low", "mid", "high"], [0.2, 0.3, 0.5])
    net.add_logistic("alarm", 2, {"rain": 800, "level": {"high": 2.0}}, bias=-1)
    assert net.table("alarm")[0, 2, 1] == pytest.approx(1 / (1 + np.exp(-1)))
    assert net.table("alarm")[1, 0].tolist() == [0, 1]
    with pytest.raises(fi.ModelError, match="each of the 3 states"):
        net.add_logistic("other", 2, {"level": 1.0})


def test_numbers_labelled_in_another_order_than_the_states_are_refused():
    net, backwards = bayesnet.Network(), pd.Series({"yes": 0.9, "no": 0.1})
    net.add("rain", ["no", "yes"], backwards[::-1])
    assert net.table("rain").tolist() == [0.1, 0.9]
    for call in [
        lambda: net.add("wet", ["no", "yes"], pd.DataFrame([backwards] * 2), ["rain"]),
        lambda: net.add_noisy_or("wet", 2, {"rain": backwards}),
        lambda: bayesnet.query(net, {"rain": backwards}),
    ]:
        with pytest.raises(fi.InputError, match="taken by position"):
            call()
