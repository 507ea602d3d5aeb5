import numpy as np
import pytest

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.integration import measure_error
from tests import known_integrals


@pytest.mark.parametrize(("dim", "method"), [(2, "quadrature"), (12, "importance")])
@pytest.mark.parametrize(
    ("shift", "inflation", "complaint"),
    [(0, 1, None), (0.02, 1.02, None), (0.1, 1, "mean of x[1]"), (0, 0.9, "sd of x[1]")],
)
def test_errors_are_measured_with_their_sign(dim, method, shift, inflation, complaint):
    truth = known_integrals.narrow_normal(np.random.default_rng(0), dim)
    mean, sd = truth.mean.copy(), truth.sd.copy()
    mean[1] += shift * sd[1]
    sd[1] *= inflation
    found = measure_error(truth.model, {"x": mean}, {"x": sd}, truth.log_integral + 0.3, rng=0)
    tolerance = 1e-6 if method == "quadrature" else 0.035
    assert found.check.against == method
    assert found.mean_error["x"][1] == pytest.approx(shift, abs=tolerance)
    assert found.sd_error["x"][1] == pytest.approx(inflation - 1, abs=tolerance)
    assert found.log_evidence_error == pytest.approx(0.3, abs=tolerance)
    assert found.check.passed == (complaint is None)
    assert complaint is None or complaint in found.check.reasons[0]


def test_derived_and_constant_quantities():
    m = fi.Model()
    p = m.param("p", dist.Dirichlet([2, 3]))
    m.derived("first", p[0])
    m.derived("total", np.sum(p))
    assert measure_error(m, {"first": 0.4, "total": 1}, {"first": 0.2, "total": 0}).check.passed


def test_a_moment_that_does_not_exist_fails():
    m = fi.Model()
    m.param("x", dist.Cauchy(0, 1))
    assert "does not exist" in measure_error(m, {"x": 0}, {"x": 1}).check.reasons[0]


def test_a_nan_in_the_approximation_fails():
    m = fi.Model()
    m.param("x", dist.Normal(0, 1))
    assert not measure_error(m, {"x": 0}, {"x": np.nan}).check.passed


def test_an_improper_posterior_fails_however_good_the_local_values(heart_model):
    found = measure_error(heart_model(), {"tau": 1.047}, {"tau": 0.504})
    assert abs(found.mean_error["tau"]) < 0.01
    assert "improper" in found.check.reasons[0]
