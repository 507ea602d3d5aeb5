"""Inputs for the kernels of Bayesian networks."""

import numpy as np

from fastinfer.bayesnet.layout import Numbered
from tests.bayesnet.examples import random_network

# (variables, most states, most parents): blocks of every length, gathered and not.
SHAPES = [(1, 2, 0), (2, 3, 1), (9, 2, 4), (12, 4, 3), (22, 2, 6), (5, 19, 2), (3, 300, 1)]


def numbered_networks(rng, zeros=0.15):
    return [Numbered(random_network(rng, *shape, zeros=zeros)) for shape in SHAPES]


def random_codes(rng, sizes, rows, empty):
    codes = rng.integers(sizes, size=(rows, len(sizes))).astype(np.int16)
    codes[rng.random(codes.shape) < empty] = -1
    return codes
