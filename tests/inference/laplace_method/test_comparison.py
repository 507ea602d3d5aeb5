import numpy as np
import pytest
from scipy import special

import fastinfer as fi
from fastinfer import dist

COUNTS = np.array([3, 5, 4, 9, 11, 8])


def pooled(counts=COUNTS, **options):
    model = fi.Model()
    model.observe("y", dist.Poisson(model.param("rate", dist.Gamma(2, 0.5))), counts, **options)
    return fi.laplace(model, order=2)


def exact(counts):
    shape = 2 + counts.sum()
    return special.gammaln(shape) - shape * np.log(0.5 + len(counts)) + 2 * np.log(0.5)


def test_a_bayes_factor_matches_the_conjugate_one_however_the_rows_are_split():
    split = fi.Model()
    for name, counts in (("early", COUNTS[:3]), ("late", COUNTS[3:])):
        split.observe(name, dist.Poisson(split.param(f"{name} rate", dist.Gamma(2, 0.5))), counts)
    fits = {"one": pooled(), "two": fi.quadrature(split)}
    factor = np.exp(exact(COUNTS[:3]) + exact(COUNTS[3:]) - exact(COUNTS))
    models = fi.compare_models(fits)
    assert models.labels == ("two", "one")
    assert models.bayes_factor("two", "one") == pytest.approx(factor, rel=1e-4)
    sceptical = fi.compare_models(fits, prior={"one": 99, "two": 1})
    assert sceptical.probability["two"] == pytest.approx(factor / (factor + 99), rel=1e-4)


@pytest.mark.parametrize(
    "other",
    [
        {"counts": COUNTS[1:]},
        {"counts": COUNTS + 1},
        {"weights": np.full(6, 2.0)},
        {"right_censored": COUNTS > 10},
    ],
)
def test_differing_observations_are_refused(other):
    with pytest.raises(fi.ModelError, match="different observations"):
        fi.compare_models({"a": pooled(), "b": pooled(**other)})


def test_a_flat_prior_is_refused_by_name():
    flat = fi.Model()
    flat.observe("y", dist.Poisson(flat.param("speed", lower=0)), COUNTS)
    with pytest.raises(fi.ModelError, match="'speed' is flat"):
        fi.compare_models({"a": pooled(), "b": fi.laplace(flat)})


def test_a_model_is_not_taken_for_its_fit():
    with pytest.raises(fi.InputTypeError, match=r"fi\.laplace"):
        fi.compare_models({"a": pooled(), "b": fi.Model()})
