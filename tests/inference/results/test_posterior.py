import pickle

import numpy as np
import pytest
from scipy import stats

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.results import Check, Draws, SampledPosterior

Y = np.array([0.5, -1.0, 2.0, 0.0])
CITIES = ["Oslo", "Rome", "$5 & $6", "Lima"]


@pytest.fixture(scope="module")
def model():
    m = fi.Model()
    theta = m.param("theta", dist.Normal(0, 1), shape=m.plate("city", CITIES))
    m.param("scale", dist.HalfNormal(1))
    m.derived("total", theta.sum())
    m.observe("y", dist.Normal(theta, 1), Y)
    return m


@pytest.fixture(scope="module")
def points():
    return np.random.default_rng(0).normal(size=(2, 500, 5))


@pytest.fixture(scope="module")
def chained(model, points):
    statistics = {"diverging": np.zeros((2, 500), bool)}
    return SampledPosterior(
        model.compile(), Draws(points), check=Check.of(), log_evidence=-3.0, sample_stats=statistics
    )


@pytest.fixture(scope="module")
def weighted(model):
    """Standard normal points, weighted to the posterior of theta, which is N(y/2, 1/2)."""
    points = np.random.default_rng(1).normal(size=(1, 100_000, 5))
    log_weights = stats.norm.logpdf(Y, points[..., :4]).sum(axis=-1)
    return SampledPosterior(model.compile(), Draws(points, log_weights, rng=2))


def test_chained_draws_give_their_own_statistics(model, points, chained):
    theta, flat = model["theta"], points.reshape(-1, 5)
    assert chained.draws("scale") == pytest.approx(np.exp(points[..., 4]))
    assert chained.mean("theta") == pytest.approx(flat[:, :4].mean(axis=0))
    assert chained.sd(theta[0] - theta[1]) == pytest.approx(np.std(flat[:, 0] - flat[:, 1], ddof=1))
    assert chained.cov("theta") == pytest.approx(np.cov(flat[:, :4].T))
    assert chained.cov("theta", "total") == pytest.approx(np.cov(flat[:, :4].T).sum(axis=1))
    assert chained.interval("theta[Rome]", 0.8) == pytest.approx(
        np.quantile(flat[:, 1], [0.1, 0.9])
    )
    assert chained.prob(theta > 1) == pytest.approx((flat[:, :4] > 1).mean(axis=0))
    assert isinstance(chained.mean("total"), float)


def test_weights_enter_every_statistic(model, weighted):
    truth = stats.norm(Y / 2, np.sqrt(0.5))
    assert weighted.mean("theta") == pytest.approx(Y / 2, abs=0.02)
    assert weighted.cov("theta") == pytest.approx(np.eye(4) / 2, abs=0.02)
    assert weighted.interval("theta", 0.8)[1] == pytest.approx(truth.ppf(0.9), abs=0.04)
    assert weighted.prob(model["theta"] > 0) == pytest.approx(truth.sf(0), abs=0.015)
    assert weighted.marginal("theta")[2].pdf(1.0) == pytest.approx(truth.pdf(1.0)[2], rel=0.05)
    assert weighted.draws("theta").mean(axis=(0, 1)) == pytest.approx(Y / 2, abs=0.02)
    predictive = stats.norm(Y / 2, np.sqrt(1.5)).pdf(0.3)
    assert weighted.predictive_density("y", 0.3) == pytest.approx(predictive, rel=0.02)


def test_a_point_of_no_weight_cannot_spoil_a_mean(model):
    points = np.zeros((1, 2, 5))
    points[0, 1] = np.nan
    assert SampledPosterior(model.compile(), Draws(points, [[0, -np.inf]])).mean("scale") == 1


def test_changing_an_answer_leaves_the_posterior_alone(chained):
    before = chained.mean("theta")
    chained.draws("theta")[:] = 9
    chained.mean("total")
    assert chained.mean("theta") == pytest.approx(before)


def test_the_summary_labels_each_element(model, chained):
    table = chained.summary(level=0.9)
    assert table.labels == (*(f"theta[{city}]" for city in CITIES), "scale", "total")
    assert table["scale", "95%"] == pytest.approx(chained.interval("scale", 0.9)[1])
    assert "check passed" in str(table)
    assert chained.summary({"gap": model["theta"][:2] - 1}).labels == ("gap[0]", "gap[1]")


def test_bad_questions_name_their_fault(chained):
    with pytest.raises(fi.FastinferError, match="Unknown element 'theta.Bern.'"):
        chained.mean("theta[Bern]")
    with pytest.raises(fi.FastinferError, match="sigma"):
        chained.mean("sigma")
    with pytest.raises(fi.FastinferError, match="takes a condition"):
        chained.prob("scale")


def test_a_pickled_posterior_answers_as_before(weighted, chained):
    for posterior in (weighted, chained):
        copy = pickle.loads(pickle.dumps(posterior))
        assert np.array_equal(copy.draws("total"), posterior.draws("total"))
        assert copy.sd(copy.model["scale"] * 2) == pytest.approx(2 * posterior.sd("scale"))


@pytest.mark.filterwarnings("ignore")
def test_arviz_gets_labels_statistics_and_the_pointwise_likelihood(chained, points, tmp_path):
    az = pytest.importorskip("arviz")
    chained.to_arviz().to_netcdf(tmp_path / "fit.nc")
    data = az.from_netcdf(tmp_path / "fit.nc")
    assert data.posterior["theta"].sel(city="Rome").values == pytest.approx(points[..., 1])
    assert data.log_likelihood["y"].values == pytest.approx(stats.norm.logpdf(Y, points[..., :4]))
    assert data.observed_data["y"].values == pytest.approx(Y)
    assert data.sample_stats["diverging"].shape == (2, 500)
    assert data.posterior.attrs["log_evidence"] == -3
    assert "theta[Oslo]" in az.summary(data).index
    assert az.loo(data).n_data_points == 4


def test_the_plot_has_a_panel_for_each_quantity(chained):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = chained.plot()
    figure.canvas.draw()
    assert [ax.get_xlabel() for ax in figure.axes] == ["", "scale", "total"]
    assert figure.axes[0].get_yticklabels()[1].get_text() == "theta[Rome]"
    pyplot.close(figure)
