import json
import math

import numpy as np
import pytest

import fastinfer as fi
from fastinfer import bayesnet
from fastinfer.bayesnet.exact import single
from tests.bayesnet import examples
from tests.bayesnet.examples import enumerate_joint, marginal_of, sprinkler

SMALL = ["asia", "sachs", "child", "insurance", "alarm", "hepar2", "win95pts"]
LARGE = ["pathfinder", "andes", "pigs", "munin1", "link"]


def random_cases(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        net = examples.random_network(rng, rng.integers(1, 10), zeros=0.25)
        evidence = examples.random_evidence(rng, net, 0.3)
        if rng.random() < 0.5:
            name = str(rng.choice(net.variables))
            evidence[name] = 3 * rng.random(len(net.states(name)))
        targets = rng.permutation(net.variables)[: rng.integers(1, 4)].tolist()
        yield net, evidence, targets, enumerate_joint(net, evidence)


@pytest.mark.parametrize("light_products", [single.LIGHT_PRODUCTS, -1])
def test_every_kind_of_query_matches_enumeration(monkeypatch, light_products):
    if light_products < 0:  # Treat every query as heavy: its own trees, and targets in groups.
        monkeypatch.setattr(single, "LIGHT_PRODUCTS", light_products)
        monkeypatch.setattr(single, "trial_cost", lambda _: 0)
    impossible = 0
    for net, evidence, targets, table in random_cases(120):
        if not table.any():
            impossible += 1
            for ask in (bayesnet.query, bayesnet.most_probable):
                with pytest.raises(bayesnet.ImpossibleEvidenceError):
                    ask(net, evidence)
            continue
        for answer in bayesnet.query(net, evidence), bayesnet.query(net, evidence, targets):
            assert answer.log_evidence == pytest.approx(math.log(table.sum()), abs=1e-12)
            for name in answer:
                np.testing.assert_allclose(answer[name], marginal_of(net, table, name), atol=1e-14)
        together, joint = marginal_of(net, table, *targets), bayesnet.joint(net, targets, evidence)
        np.testing.assert_allclose(joint.table, together, atol=1e-14)
        assert joint.log_evidence == pytest.approx(math.log(table.sum()), abs=1e-12)
        best = bayesnet.most_probable(net, evidence)
        codes = tuple(net.states(name).index((evidence | best)[name]) for name in net)
        assert table[codes] == pytest.approx(table.max())
        assert best.probability == pytest.approx(table.max() / table.sum())
        best = bayesnet.most_probable(net, evidence, targets)
        assert joint[tuple(best.values())] == pytest.approx(together.max())
    assert impossible


@pytest.mark.parametrize("name", SMALL + LARGE)
def test_published_networks_give_their_expected_answers(shared_data, name):
    folder = shared_data / "networks"
    expected = json.loads((folder / "expected" / f"{name}.json").read_text())
    net = bayesnet.read(next(folder.glob(f"{name}.bif*")))
    assert {variable: net.states(variable) for variable in net} == expected["states"]
    for case in expected["cases"]:
        answer = bayesnet.query(net, case["evidence"], max_memory=2**30)
        assert answer.log_evidence == pytest.approx(case["log_p_evidence"], abs=1e-10)
        for variable, marginal in case["marginals"].items():
            assert np.abs(answer[variable].probabilities - marginal).max() < 1e-10


def test_evidence_far_below_the_smallest_float_still_balances():
    net, evidence = examples.tug_of_war()
    answer = bayesnet.query(net, evidence, "class")
    assert answer["class"][0] == pytest.approx(0.3, abs=1e-10)
    assert answer.log_evidence == pytest.approx(600 * math.log(0.99 * 0.01))
    assert bayesnet.most_probable(net, evidence).probability == pytest.approx(0.7)
    assert bayesnet.joint(net, ["class", "c0"], evidence)[0, 0] == pytest.approx(0.3)
    rows = {name: [state] * 39 + [None] for name, state in evidence.items()}
    np.testing.assert_allclose(bayesnet.predict(net, rows, "class")[:, 0], 0.3, atol=1e-10)


def test_a_long_chain_matches_the_forward_algorithm():
    move, emit = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[0.8, 0.2], [0.1, 0.9]])
    seen = np.random.default_rng(0).integers(2, size=1500)
    net, belief, log_evidence = bayesnet.Network(), np.array([1.0, 0.0]), 0.0
    net.add(("x", -1), 2, belief)
    for time, symbol in enumerate(seen):
        net.add(("x", time), 2, move, [("x", time - 1)])
        net.add(("y", time), 2, emit, [("x", time)])
        belief = belief @ move * emit[:, symbol]
        log_evidence += math.log(belief.sum())
        belief /= belief.sum()
    answer = bayesnet.query(net, {("y", time): symbol for time, symbol in enumerate(seen)})
    np.testing.assert_allclose(answer["x", 1499], belief)
    assert answer.log_evidence == pytest.approx(log_evidence)


def test_a_variable_with_many_states():
    rng, net = np.random.default_rng(0), bayesnet.Network()
    net.add("code", 3000, rng.dirichlet(np.ones(3000)))
    net.add("flag", 3, rng.dirichlet(np.ones(3), 3000), ["code"])
    expected = marginal_of(net, enumerate_joint(net, {"flag": "2"}), "code")
    np.testing.assert_allclose(bayesnet.query(net, {"flag": 2})["code"], expected)


def test_a_query_too_large_is_refused_but_a_local_one_is_answered():
    net = examples.grid(40, states=3)
    with pytest.raises(fi.LimitError, match=r"needs .* of memory.*likelihood_weighting"):
        bayesnet.query(net, {"39,39": 0})
    with pytest.raises(fi.LimitError, match="joint distribution needs"):
        bayesnet.joint(net, [f"0,{column}" for column in range(40)])
    expected = net.table("0,0") @ net.table("0,1")
    np.testing.assert_allclose(bayesnet.query(net, targets="0,1")["0,1"], expected)
    with pytest.raises(MemoryError, match="limit is 64 bytes"):
        bayesnet.query(sprinkler(), max_memory=64)


def test_unobserved_leaves_do_not_tie_their_parents_together():
    rng, net = np.random.default_rng(0), bayesnet.Network()
    for root in range(40):
        net.add(root, 3, rng.dirichlet(np.ones(3)))
    for leaf in range(40, 240):
        net.add(leaf, 2, rng.dirichlet([1, 1], (3, 3, 3)), rng.permutation(40)[:3].tolist())
    answer = bayesnet.query(net, max_memory=2**24)
    for leaf in (40, 140, 239):
        priors = [net.table(parent) for parent in net.dag.parents(leaf)]
        np.testing.assert_allclose(answer[leaf], np.einsum("i,j,k,ijkl", *priors, net.table(leaf)))


@pytest.mark.parametrize("method", ["exact", "loopy", "gibbs"])
def test_every_method_takes_the_universal_options(method):
    answer = bayesnet.query(
        sprinkler(), None, "rain", method=method, rng=0, threads=1, progress=False
    )
    assert answer["rain"]["yes"] == pytest.approx(0.5, abs=0.02)


def test_states_match_by_text_and_never_by_position():
    net = bayesnet.Network()
    net.add("n", [2, 1, 0], [0.5, 0.3, 0.2])
    net.add("b", ["TRUE", "FALSE"], [0.9, 0.1])
    for value, chance in [(0, 0.2), (1.0, 0.3), ("2", 0.5), (np.int8(0), 0.2), (None, 1)]:
        assert bayesnet.query(net, {"n": value}).log_evidence == pytest.approx(math.log(chance))
    assert bayesnet.query(net)["b"][True] == 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"evidence": {"rian": "yes"}}, "Did you mean 'rain'"),
        ({"evidence": {"rain": "Yes"}}, "Did you mean 'yes'"),
        ({"evidence": {"rain": [1, 2, 3]}}, "a number for each"),
        ({"evidence": {"rain": [0, 0]}}, "not all 0"),
        ({"evidence": ["rain"]}, "must map"),
        ({"targets": ["wett"]}, "Did you mean 'wet'"),
        ({"draws": 10}, "no option 'draws'"),
        ({"method": "gibs"}, "gibbs"),
        ({"method": "gibbs", "chain": 2}, "Did you mean 'chains'"),
        (
            {"evidence": {"cloudy": "no", "sprinkler": "no", "rain": "no", "wet": "yes"}},
            "probability 0 to sprinkler=no, rain=no, wet=yes",
        ),
    ],
)
def test_bad_queries_are_explained(arguments, message):
    with pytest.raises(fi.FastinferError, match=message):
        bayesnet.query(sprinkler(), **arguments)
