"""Small networks, and the truth about them by enumeration."""

import numpy as np

from fastinfer import bayesnet


def random_network(rng, count, most_states=4, most_parents=3, zeros=0.0):
    net, sizes = bayesnet.Network(), {}
    for index in range(count):
        chosen = rng.permutation(index)[: rng.integers(0, most_parents + 1)]
        parents = [f"v{parent}" for parent in chosen]
        size = sizes[f"v{index}"] = 1 if rng.random() < 0.05 else rng.integers(2, most_states + 1)
        table = rng.random([*(sizes[parent] for parent in parents), size]) + 0.02
        table[(rng.random(table.shape) < zeros) & (table < table.max(-1, keepdims=True))] = 0
        table /= table.sum(-1, keepdims=True)
        net.add(f"v{index}", [f"s{state}" for state in range(size)], table, parents)
    return net


def random_evidence(rng, net, share):
    chosen = [name for name in net if rng.random() < share]
    return {name: str(rng.choice(net.states(name))) for name in chosen}


def enumerate_joint(net, evidence=None):
    """The joint table times the evidence, with an axis per variable."""
    axis = {name: index for index, name in enumerate(net)}
    operands = []
    for name in net:
        operands += [net.table(name), [axis[member] for member in [*net.dag.parents(name), name]]]
    for name, value in (evidence or {}).items():
        likelihood = np.array(net.states(name)) == value if isinstance(value, str) else value
        operands += [np.asarray(likelihood, float), [axis[name]]]
    return np.einsum(*operands, list(axis.values()))


def marginal_of(net, table, *names):
    kept = [net.variables.index(name) for name in names]
    return np.einsum(table, list(range(table.ndim)), kept) / table.sum()


def sprinkler():
    net, states = bayesnet.Network("sprinkler"), ["no", "yes"]
    net.add("cloudy", states, [0.5, 0.5])
    net.add("sprinkler", states, [[0.5, 0.5], [0.9, 0.1]], ["cloudy"])
    net.add("rain", states, [[0.8, 0.2], [0.2, 0.8]], ["cloudy"])
    net.add("wet", states, [[1, 0], [0.1, 0.9], [0.1, 0.9], [0.01, 0.99]], ["sprinkler", "rain"])
    return net


def tug_of_war(children=1200):
    """A class whose first children all favour one state by 99 to 1, and the rest the other."""
    net = bayesnet.Network()
    net.add("class", 2, [0.3, 0.7])
    for child in range(children):
        net.add(f"c{child}", 2, [[0.99, 0.01], [0.01, 0.99]], ["class"])
    return net, {f"c{child}": str(2 * child // children) for child in range(children)}


def grid(side, states=2):
    net, rng = bayesnet.Network(), np.random.default_rng(0)
    for row, column in np.ndindex(side, side):
        parents = [f"{r},{c}" for r, c in [(row - 1, column), (row, column - 1)] if min(r, c) >= 0]
        table = rng.dirichlet([2] * states, [states] * len(parents))
        net.add(f"{row},{column}", states, table, parents)
    return net


def assert_same_network(actual, expected, atol=0.0):
    assert actual.variables == expected.variables
    for name in expected:
        assert actual.states(name) == expected.states(name)
        assert actual.dag.parents(name) == expected.dag.parents(name)
        np.testing.assert_allclose(actual.table(name), expected.table(name), rtol=0, atol=atol)
