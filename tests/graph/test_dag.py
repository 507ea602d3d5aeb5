import itertools
import pickle

import numpy as np
import pytest

import fastinfer as fi
from fastinfer.graph import DAG


def random_dag(rng, size, density):
    names = [f"v{index}" for index in rng.permutation(size)]
    edges = [pair for pair in itertools.combinations(names, 2) if rng.random() < density]
    return DAG(edges, sorted(names))


def partial_correlation_vanishes(dag, first, second, given, rng):
    position = {node: index for index, node in enumerate(dag.nodes)}
    weights = np.zeros((len(dag), len(dag)))
    for parent, child in dag.edges:
        weights[position[child], position[parent]] = rng.uniform(0.5, 1.0)
    mixing = np.linalg.inv(np.eye(len(dag)) - weights)
    kept = [position[node] for node in (first, second, *given)]
    return abs(np.linalg.inv((mixing @ mixing.T)[np.ix_(kept, kept)])[0, 1]) < 1e-10


def test_d_separation_is_independence_in_a_generic_gaussian_and_paths_are_open():
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(300):
        dag = random_dag(rng, 7, 0.35)
        first, second, *given = rng.permutation(dag.nodes)[: rng.integers(2, 6)].tolist()
        path = dag.open_path(first, second, given)
        assert (path is None) == partial_correlation_vanishes(dag, first, second, given, rng)
        outcomes.add(path is None)
        if path is not None:
            assert len(set(path.nodes)) == len(path.nodes)
            for pair, forward in zip(itertools.pairwise(path.nodes), path.forward, strict=True):
                assert (pair if forward else pair[::-1]) in dag.edges
            for node, role in zip(path.nodes[1:-1], path.roles, strict=True):
                assert (role == "collider") == (node in path.opened_by)
                assert path.opened_by[node] in given if role == "collider" else node not in given
    assert outcomes == {True, False}


def test_explaining_away_names_the_descendant_that_opens_the_collider():
    dag = DAG([("rain", "wet"), ("hose", "wet"), ("wet", "slip")])
    text = str(dag.open_path("rain", "hose", given="slip"))
    assert text.startswith("rain -> wet <- hose")
    assert "descendant slip is given" in text
    assert "explaining away" in text


def test_a_deterministic_node_is_known_with_its_parents():
    edges = [("a", "f"), ("f", "x"), ("f", "y")]
    assert not DAG(edges).d_separated("x", "y", "a")
    assert DAG(edges, deterministic="f").d_separated("x", "y", "a")


def test_blankets_and_listed_independences_separate():
    dag = random_dag(np.random.default_rng(1), 12, 0.25)
    for node in dag:
        blanket = dag.markov_blanket(node)
        assert dag.d_separated(node, set(dag) - {node, *blanket}, blanket)
        assert not any(dag.d_separated(node, b, set(blanket) - {b}) for b in blanket)
    statements = dag.independences()
    assert statements
    assert all(dag.d_separated(s.first, s.second, s.given) for s in statements)


def test_equivalence_class_matches_enumeration_of_orientations():
    rng = np.random.default_rng(2)

    def colliders(dag):
        return {(frozenset((a, c)), b) for a, b, c in dag.v_structures()}

    for _ in range(25):
        dag = random_dag(rng, 5, 0.6)
        shared = set(dag.edges)
        for order in itertools.permutations(dag.nodes):
            other = DAG([sorted(edge, key=order.index) for edge in dag.edges], dag.nodes)
            if colliders(other) == colliders(dag):
                shared &= set(other.edges)
        found = dag.equivalence_class()
        assert set(found.directed) == shared
        assert colliders(found.to_dag()) == colliders(dag)
        assert found.to_dag().is_equivalent(dag)


def test_networkx_agrees_and_round_trips():
    networkx = pytest.importorskip("networkx")
    dag = random_dag(np.random.default_rng(3), 10, 0.3)
    dag = DAG(dag.edges, dag.nodes, observed="v1", plates={"row": ["v1", "v2"]})
    graph = dag.to_networkx()
    moral = networkx.moral_graph(graph).edges
    assert set(map(frozenset, dag.moral_graph())) == set(map(frozenset, moral))
    assert set(dag.ancestors("v3")) == networkx.ancestors(graph, "v3")
    assert set(dag.descendants("v3")) == networkx.descendants(graph, "v3")
    back = pickle.loads(pickle.dumps(DAG.from_networkx(graph)))
    assert (back, back.observed, back.plates) == (dag, {"v1"}, dag.plates)
    assert all(back.parents(node) == dag.parents(node) for node in dag)


def test_a_long_chain_needs_no_recursion():
    dag = DAG(itertools.pairwise(range(5000)))
    assert dag.topological_order() == list(range(5000))
    assert len(dag.open_path(0, 4999).nodes) == 5000
    assert len(dag.equivalence_class().undirected) == 4999


def test_bad_graphs_and_names_are_explained():
    with pytest.raises(fi.FastinferError, match="cycle: a -> b -> c -> a"):
        DAG([("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")])
    with pytest.raises(fi.FastinferError, match="pair"):
        DAG(("ab", "cd"))
    with pytest.raises(fi.FastinferError, match="rain"):
        DAG([("rain", "wet")]).parents("rian")
