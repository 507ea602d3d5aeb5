import numpy as np
import pytest

from fastinfer import ising
from tests.ising.truth import SMALL

pyplot = pytest.importorskip("matplotlib.pyplot")


def test_plots_show_the_results():
    run = ising.sample(SMALL["cylinder"][0], rng=0)
    labels = ising.mean_field(ising.potts(np.random.default_rng(0).normal(size=(3, 4, 5, 6))))
    chain = ising.exact(SMALL["chain"][0])
    np.testing.assert_array_equal(run.plot().axes[0].lines[0].get_ydata(), run.energy[0])
    np.testing.assert_array_equal(labels.plot().axes[0].images[0].get_array(), labels.labels[1])
    np.testing.assert_array_equal(chain.plot().axes[0].lines[0].get_ydata(), chain.mean)
    pyplot.close("all")
