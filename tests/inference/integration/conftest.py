import numpy as np
import pytest

import fastinfer as fi


@pytest.fixture
def heart_model(shared_data):
    """The Stanford heart transplant model under flat priors, optionally within a box."""
    path = shared_data / "laplace" / "stanford_heart.csv"
    rows = np.genfromtxt(path, delimiter=",", names=True)

    def build(tau_max=None, lambda_max=None):
        m = fi.Model()
        tau = m.param("tau", lower=0, upper=tau_max, init=1)
        scale = m.param("lambda", lower=0, upper=lambda_max, init=20)
        p = m.param("p", lower=0, init=0.5)
        moved, died = rows["transplant"], rows["died"]
        w = moved * (rows["wait"] + tau * rows["time"]) + (1 - moved) * rows["time"]
        hazard = np.log(p) - np.log(scale + w) + moved * np.log(tau)
        m.factor("survival", died * hazard - p * np.log1p(w / scale))
        return m

    return build
