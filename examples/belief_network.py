"""A belief network of continuous variables, queried by Laplace's method.

    rain ──► runoff ──► level
               ▲
    wetness ───┴──► probe

No link is linear and no node is normal. Evidence may enter at any node, after which the rest form
a posterior like any other (Azevedo-Filho and Shachter, 1994). Each answer is printed beside those
of quadrature and Monte Carlo.
"""

import numpy as np

import fastinfer as fi
from fastinfer import dist


def river() -> fi.Model:
    """Return the network: a storm's rain (mm) falls on wet soil and raises a river (m)."""
    m = fi.Model()
    rain = m.param("rain", dist.Gamma(6, 0.15))
    wetness = m.param("wetness", dist.Beta(4, 3))
    runoff = m.param("runoff", dist.LogNormal(np.log(rain * wetness), 0.25))
    m.param("level", dist.Gamma(100, 100 / (0.6 * np.sqrt(runoff))))
    m.param("probe", dist.Beta(30 * wetness, 30 * (1 - wetness)))
    return m


def report(**evidence: float) -> None:
    """Print what each method believes about the other nodes, given the evidence."""
    model = river().condition(**evidence)
    posteriors = {
        "Laplace": fi.laplace(model, order=2, rng=0),
        "quadrature": fi.quadrature(model),
        "Monte Carlo": fi.importance(model, draws=100_000, rng=0),
    }
    print(f"\nGiven {evidence}")
    print(f"{'':22}{'mean':>9}{'sd':>9}{'5%':>9}{'95%':>9}")
    for node in model.unknown_names:
        for method, post in posteriors.items():
            figures = post.mean(node), post.sd(node), *post.interval(node, 0.9)
            print(f"{node:9}{method:13}" + "".join(f"{figure:9.4g}" for figure in figures))
    for method, post in posteriors.items():
        flood = post.prob(model["runoff"] > 40)
        print(f"{method:13}P(runoff > 40) = {flood:.4f}, log evidence {post.log_evidence:.4f}")


if __name__ == "__main__":
    report(level=3.6, probe=0.7)  # From effects to causes.
    report(rain=60.0, probe=0.5)  # From causes to effects.
