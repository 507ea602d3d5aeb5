import numpy as np

from fastinfer._kernels.control import Control
from fastinfer.bayesnet.exact.engine import Job
from fastinfer.bayesnet.exact.planning import KEPT, SUMMED, assign_roles, search_tree
from fastinfer.bayesnet.layout import Numbered
from tests.bayesnet.examples import grid
from tests.kernels.harness import case
from tests.kernels.networks import numbered_networks, random_codes


def whole_job(layout, codes, likelihoods=None, kept=0):
    everything = np.ones(len(layout.sizes), bool)
    roles = assign_roles(layout, everything, ~everything)
    roles[np.flatnonzero(roles == SUMMED)[::-2][:kept]] = KEPT
    return Job(layout, search_tree(layout, roles), codes, likelihoods, everything.view("u1"), 1e9)


def jobs(rng):
    for numbered in numbered_networks(rng, zeros=0.05):
        layout = numbered.layout
        for rows, empty in [(0, 0), (1, 1.0), (3, 0.7), (37, 0.3 * (numbered.count < 20))]:
            yield whole_job(layout, random_codes(rng, layout.sizes, rows, empty))
        # Tables this small underflow at once, and are done again in logarithms.
        tiny = layout._replace(tables=layout.tables * 1e-140)
        soft = np.where(layout.sizes == 1, 1, 0).repeat(layout.sizes)
        soft = np.maximum(soft, rng.random(len(soft)))
        yield whole_job(tiny, random_codes(rng, layout.sizes, 1, 1.0), soft)
        if numbered.count < 20:
            yield whole_job(tiny, random_codes(rng, layout.sizes, 6, 0.5))


@case(rtol=1e-10, atol=1e-13)
def posteriors(kernels, rng):
    for job in jobs(rng):
        targets = rng.permutation(len(job.required)).astype(np.int32)
        yield kernels.marginals(job, targets, Control())
        yield kernels.expected_counts(job, rng.random(len(job.codes)), Control())
        if job.layout.tables.max() > 1e-100:  # Only tables that sum to 1 may be left out.
            job = job._replace(required=(np.arange(len(targets)) == targets[0]).view("u1"))
        yield kernels.marginals(job, targets[:1], Control()), kernels.workload(job, targets[:1])
        yield kernels.marginals(
            job._replace(codes=job.codes[:1], max_bytes=1), targets[:1], Control()
        )[0]


@case(rtol=1e-10, atol=1e-13)
def completions(kernels, rng):
    for job in jobs(rng):
        uniforms = rng.random((len(job.codes), 3, len(job.tree.steps)))
        yield kernels.completions(job, None, Control())
        yield kernels.completions(job, uniforms, Control())


@case(rtol=1e-10, atol=1e-13)
def joints_and_large_tensors(kernels, rng):
    for numbered in [*numbered_networks(rng)[2:], Numbered(grid(10)), Numbered(grid(6, 3))]:
        job = whole_job(numbered.layout, random_codes(rng, numbered.layout.sizes, 1, 1.0), kept=3)
        yield kernels.joint(job, Control()), kernels.marginals(job, numbered.named, Control())
