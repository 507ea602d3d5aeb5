import numpy as np

from fastinfer._kernels.control import Control
from fastinfer.bayesnet.layout import running_sum
from tests.kernels.harness import case, junk
from tests.kernels.networks import numbered_networks, random_codes


@case(rtol=1e-8, atol=1e-11)
def both_iterations(kernels, rng):
    for numbered in numbered_networks(rng, zeros=0.02):
        layout, families = numbered.layout, numbered.families
        evidence, found = random_codes(rng, layout.sizes, 1, 0.8)[0], junk(layout.state_start[-1])
        yield kernels.loopy(layout, evidence, found, 0.0, 1, 0.0, Control()), found
        yield kernels.loopy(layout, evidence, found, 1e-3, 6, 0.3, Control()), found
        owners = [[f[-1] for f in families if v in f] for v in range(numbered.count)]
        lists = running_sum(map(len, owners), np.int32), np.concatenate(owners).astype(np.int32)
        logs = layout._replace(tables=np.maximum(np.log(layout.tables), -50))
        for sweeps in (0, 1, 5):
            yield kernels.mean_field(logs, *lists, evidence, found, 1e-3, sweeps, Control()), found
