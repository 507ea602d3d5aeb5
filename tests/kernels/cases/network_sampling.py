from types import SimpleNamespace

import numpy as np

from fastinfer._kernels.control import Control
from fastinfer.bayesnet.ancestral import alias_tables
from fastinfer.bayesnet.approximate.gibbs import find_blankets
from fastinfer.seeding import new_streams, stream_key
from tests.kernels.harness import case, junk
from tests.kernels.networks import numbered_networks, random_codes


@case()
def ancestral(kernels, rng):
    for numbered in numbered_networks(rng):
        layout, aliases = numbered.layout, alias_tables(numbered.layout)
        aliases.slots[:] = 77
        kernels.fill_aliases(layout, aliases)
        yield aliases
        for rows in (0, 1, 7, 17, 2048, 2100):
            codes = junk(
                (numbered.count, rows + 3), np.int8 if max(layout.sizes) < 99 else np.int16
            )
            evidence = random_codes(rng, layout.sizes, 1, 0.7)[0]
            weights = junk(rows) if rows % 4 else None
            key = stream_key(rng)
            kernels.draw_rows(
                layout, aliases, evidence, key, 5, codes[:, :rows], weights, Control()
            )
            yield codes, [] if weights is None else weights


@case(rtol=1e-9, atol=1e-200)
def chains(kernels, rng):
    for numbered in numbered_networks(rng):
        layout = numbered.layout
        evidence = random_codes(rng, layout.sizes, 1, 0.75)[0]
        problem = SimpleNamespace(
            layout=layout,
            families=numbered.families,
            informed=numbered.with_ancestors(evidence >= 0),
            log_tables=lambda tables=layout.tables: np.maximum(np.log(tables), -1e3),
        )
        blankets, stream = find_blankets(problem), new_streams(rng, 1)[0]
        states = np.maximum(evidence, 0)
        for sweeps in (0, 1, 13):
            yield (
                kernels.gibbs(layout, blankets, evidence, states, sweeps, stream, Control()),
                states,
            )
