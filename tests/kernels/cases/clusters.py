import itertools

import numpy as np

from fastinfer import ising
from fastinfer._kernels.control import Control
from fastinfer.ising.monte_carlo.cluster import cluster_bonds, grips, typical_sites
from fastinfer.seeding import new_streams
from tests.kernels.cases.spin_graph import allowed_spins, graphs
from tests.kernels.harness import case, junk


@case(atol=1e-11)
def sweeps(kernels, rng):
    shapes = ((1,), (63,), (64,), (65,), (3, 200), (19, 21))
    grids = (ising.grid(np.zeros(shape), 0.6, periodic=True) for shape in shapes)
    for model, interleaved in itertools.product((*grids, *graphs(rng)), (False, True)):
        bonds = cluster_bonds(model, False, True)._replace(interleaved=interleaved)
        spins = allowed_spins(model.field.ravel(), rng).astype(np.int8)
        arrays = spins, new_streams(rng, 1)[0], np.ones(model.size, np.float32), junk((4, 2))
        kernels.swendsen_wang(bonds, grips(bonds.couplings, 0.9), 0.9, *arrays, Control())
        yield arrays
        rows = grips(bonds.rows.couplings, 0.9), typical_sites(model)
        yield kernels.wolff(bonds, *rows, 3, 0.9, *arrays, Control())
        yield arrays
