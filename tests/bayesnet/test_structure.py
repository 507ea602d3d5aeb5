import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastinfer as fi
from fastinfer import bayesnet
from tests.bayesnet import examples


@pytest.fixture(scope="module")
def truth():
    net = examples.sprinkler()
    net.set_table("wet", [[0.95, 0.05], [0.3, 0.7], [0.2, 0.8], [0.03, 0.97]])
    net.add("slip", 3, [[0.8, 0.1, 0.1], [0.2, 0.3, 0.5]], ["wet"])
    net.add("coin", 2, [0.5, 0.5])
    return net


@pytest.fixture(scope="module")
def frame(truth):
    return bayesnet.sample(truth, 10_000, rng=0)


@pytest.mark.parametrize("share", [0.0, 0.15])
@pytest.mark.parametrize("options", [{}, {"method": "pc"}, {"score": "bdeu"}])
def test_the_true_class_is_recovered(truth, frame, options, share):
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < share)
    dag = bayesnet.learn_structure(frame, **options)
    assert dag.nodes == truth.variables
    assert dag.is_equivalent(truth.dag)
    assert dag.edges == bayesnet.learn_structure(frame, **options).edges


def test_bic_is_the_penalised_likelihood_and_bdeu_the_sequential_one(truth, frame):
    few = frame[:60]
    log_likelihood = bayesnet.log_likelihood(bayesnet.fit(truth.dag, few), few).sum()
    penalty = math.log(60) / 2 * truth.n_parameters
    assert bayesnet.score(truth.dag, few) == pytest.approx(log_likelihood - penalty)
    sequential = 0.0
    for row in range(60):
        seen = (np.arange(61) < row) + 1e-300 * (np.arange(61) == 60)
        so_far = bayesnet.fit(truth.dag, frame[:61], equivalent_sample_size=3, weights=seen)
        sequential += bayesnet.log_likelihood(so_far, few[row : row + 1])[0]
    found = bayesnet.score(truth.dag, few, "bdeu", equivalent_sample_size=3)
    assert found == pytest.approx(sequential)


def test_the_search_reaches_the_best_of_all_graphs():
    net = examples.random_network(np.random.default_rng(4), 4, most_states=3)
    frame = bayesnet.sample(net, 3000, rng=0)

    def local(child, parents):
        alone = bayesnet.score(fi.DAG(nodes=parents), frame) if parents else 0
        return bayesnet.score(fi.DAG([(p, child) for p in parents], [child]), frame) - alone

    subsets = [set(s) for size in range(4) for s in itertools.combinations(net, size)]
    scores = [(v, s, local(v, s)) for v in net for s in subsets if v not in s]
    best = max(
        sum(
            max(x for c, s, x in scores if c == v and s <= {*order[:i]})
            for i, v in enumerate(order)
        )
        for order in itertools.permutations(net)
    )
    assert bayesnet.score(bayesnet.learn_structure(frame), frame) == pytest.approx(best)


@pytest.mark.parametrize("method", ["hill_climbing", "pc"])
def test_required_and_forbidden_edges_hold(frame, method):
    forbidden = [("wet", "slip"), ("cloudy", "rain"), ("rain", "cloudy")]
    dag = bayesnet.learn_structure(frame, method, required=[("coin", "rain")], forbidden=forbidden)
    assert ("coin", "rain") in dag.edges
    assert ("slip", "wet") in dag.edges
    assert not set(forbidden) & set(dag.edges)


def test_max_parents_holds_and_constant_columns_stay_apart(frame):
    dag = bayesnet.learn_structure(frame.assign(same="x"), max_parents=1)
    assert max(len(dag.parents(node)) for node in dag) == 1
    assert not dag.markov_blanket("same")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": [("wet", "rain"), ("rain", "wet")]}, "cycle"),
        ({"required": [("wet", "rain")], "forbidden": [("wet", "rain")]}, "both"),
        ({"required": [("wet", "rain")], "max_parents": 0}, "max_parents"),
        ({"forbidden": [("wet", "rian")]}, "Did you mean 'rain'"),
        ({"score": "gaussian_bic"}, "real numbers"),
    ],
)
def test_contradictory_requests_are_explained(frame, options, message):
    with pytest.raises(fi.FastinferError, match=message):
        bayesnet.learn_structure(frame, **options)


def test_the_g_test_adds_up_scipys_over_strata(frame):
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    tables = [
        pd.crosstab(part["slip"], part["rain"]) for _, part in frame.groupby("wet", observed=True)
    ]
    statistic = sum(stats.chi2_contingency(table, False, 0).statistic for table in tables)
    found = bayesnet.independence_test(frame, "slip", "rain", given="wet")
    assert found == pytest.approx((statistic, stats.chi2.sf(statistic, 4)))


def test_alarm_is_learnt_nearly_as_well_as_its_own_graph(shared_data):
    net = bayesnet.read(shared_data / "networks/alarm.bif")
    frame = bayesnet.sample(net, 20_000, rng=0)
    assert bayesnet.score(bayesnet.learn_structure(frame), frame) > bayesnet.score(net, frame) - 400
    skeleton = set(map(frozenset, bayesnet.learn_structure(frame, "pc").edges))
    assert len(skeleton ^ set(map(frozenset, net.dag.edges))) <= 6
