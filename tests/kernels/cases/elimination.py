import numpy as np

from fastinfer.bayesnet.exact.planning import KEPT, SUMMED, assign_roles
from fastinfer.bayesnet.layout import Numbered, lay_out
from tests.bayesnet.examples import random_network
from tests.kernels.harness import case
from tests.kernels.networks import numbered_networks


@case()
def trees(kernels, rng):
    for numbered in [*numbered_networks(rng), Numbered(random_network(rng, 70))]:
        layout, count = numbered.layout, numbered.count
        for share, crowding in [(0.0, 0.0), (0.2, 4.0), (0.5, 0.0), (1.0, 0.0)]:
            relevant = numbered.with_ancestors(rng.random(count) > share / 2)
            roles = assign_roles(layout, relevant, rng.random(count) < share)
            roles[(roles == SUMMED) & (rng.random(count) < share / 2)] = KEPT
            noise = 1 + share * rng.random(count)
            yield kernels.junction_tree(layout, roles, layout.sizes, noise, crowding)


@case()
def a_clique_too_wide_to_fill(kernels, rng):
    pairs = [(a, b) for b in range(67) for a in range(b)]
    families = [[v] for v in range(67)] + [[*pair, 67 + i] for i, pair in enumerate(pairs)]
    layout = lay_out(families, [np.full((2,) * len(family), 0.5) for family in families])
    roles = assign_roles(layout, np.ones(len(families), bool), np.arange(len(families)) >= 67)
    yield kernels.junction_tree(layout, roles, layout.sizes, np.ones(len(roles)), 0.0)
