import numpy as np
import pandas as pd
import pytest

import fastinfer as fi
from fastinfer import bayesnet
from tests.bayesnet import examples
from tests.bayesnet.examples import assert_same_network, enumerate_joint, marginal_of, sprinkler


def test_tables_are_smoothed_cross_tabulations():
    net = sprinkler()
    frame = bayesnet.sample(net, 5000, rng=0)
    counts = frame.groupby(["sprinkler", "rain", "wet"], observed=False).size().to_numpy()
    for options, prior in [({}, 0), ({"pseudocount": 2}, 2), ({"equivalent_sample_size": 4}, 0.5)]:
        fitted, smoothed = bayesnet.fit(net.dag, frame, **options), counts.reshape(2, 2, 2) + prior
        np.testing.assert_allclose(fitted.table("wet"), smoothed / smoothed.sum(-1, keepdims=True))
        total = bayesnet.log_likelihood(fitted, frame).sum()
        assert fitted.training.log_likelihood == pytest.approx(total)


def test_category_order_is_kept_and_other_values_sort():
    pl = pytest.importorskip("polars")
    order, cells = ["low", "mid", "high"], {"a": ["high", "low", "low"], "n": [10, 9, None]}
    in_pandas = pd.DataFrame(cells).astype({"a": pd.CategoricalDtype(order)})
    for frame in in_pandas, pl.DataFrame(cells).cast({"a": pl.Enum(order)}):
        net = bayesnet.fit([("a", "n")], frame)
        assert (net.states("a"), net.states("n")) == (order, ["9", "10"])
        np.testing.assert_allclose(net.table("n"), [[1, 0], [0.5, 0.5], [0, 1]], atol=1e-6)
    assert bayesnet.fit([("a", "n")], cells).states("a") == ["high", "low"]


@pytest.mark.parametrize("share", [0.0, 0.2])
def test_weights_count_as_repeated_rows(share):
    frame, rng = bayesnet.sample(sprinkler(), 200, rng=0), np.random.default_rng(0)
    frame, weights = frame.mask(rng.random(frame.shape) < share), rng.integers(4, size=200)
    weighted = bayesnet.fit(sprinkler(), frame.assign(n=weights), 1, weights="n")
    repeated = bayesnet.fit(sprinkler(), frame.loc[frame.index.repeat(weights)], 1)
    assert_same_network(weighted, repeated, atol=1e-9)


def test_one_em_step_is_the_enumerated_expected_counts():
    rng = np.random.default_rng(3)
    start = examples.random_network(rng, 7)
    frame = bayesnet.sample(start, 150, rng=0).mask(rng.random((150, 7)) < 0.25)
    fitted = bayesnet.fit(start.dag, frame, start=start, max_iterations=1, tol=0)
    tables = [enumerate_joint(start, row.dropna().to_dict()) for _, row in frame.iterrows()]
    expected = sum(table / table.sum() for table in tables)
    assert fitted.training.trace == pytest.approx([sum(np.log(table.sum()) for table in tables)])
    for name in start:
        counts = marginal_of(start, expected, *start.dag.parents(name), name)
        np.testing.assert_allclose(fitted.table(name), counts / counts.sum(-1, keepdims=True))


def test_em_removes_the_bias_of_cells_missing_at_random():
    net = sprinkler()
    frame = bayesnet.sample(net, 40_000, rng=0)
    hidden = (frame["wet"] == "yes") & (np.random.default_rng(0).random(len(frame)) < 0.7)
    frame.loc[hidden, "rain"] = None
    fitted = bayesnet.fit(net.dag, frame)
    assert_same_network(fitted, net, atol=0.015)
    assert (np.diff(fitted.training.trace) > -1e-8).all()


def test_em_finds_a_hidden_class():
    net, rng = bayesnet.Network(), np.random.default_rng(0)
    net.add("class", 2, [0.3, 0.7])
    for item, (low, high) in enumerate(rng.uniform([0.05, 0.7], [0.3, 0.95], (5, 2))):
        net.add(f"item{item}", 2, [[1 - low, low], [1 - high, high]], ["class"])
    frame = bayesnet.sample(net, 20_000, rng=0).drop(columns="class")
    fitted = bayesnet.fit(net.dag, frame, states={"class": 2})
    np.testing.assert_allclose(sorted(fitted.table("class")), [0.3, 0.7], atol=0.015)
    assert fitted.training.log_likelihood > bayesnet.log_likelihood(net, frame).sum()
    with pytest.warns(fi.InferenceWarning, match="max_iterations"):
        bayesnet.fit(net, frame, max_iterations=2)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ({"a": [0, 1], "bb": [0, 1]}, {}, "Did you mean 'bb'.*hidden"),
        ({"a": [0, 1], "b": [None, None]}, {}, "'b' is empty"),
        ({"a": [], "b": []}, {}, "no rows"),
        ({"a": [0, 1], "b": [0, 1]}, {"pseudocount": -1}, "pseudocount"),
        ({"a": [0, 1], "b": [0, 1]}, {"weights": [1, -1]}, "weights"),
        ({"a": [0, 1], "b": [0, 2]}, {"states": {"b": 2}}, "Row 1 of column 'b'"),
        ({"a": ["x", "y"], "b": [0.31, 1.72]}, {}, "'b' is continuous"),
    ],
)
def test_bad_data_are_explained(frame, options, message):
    with pytest.raises(fi.FastinferError, match=message):
        bayesnet.fit([("a", "b")], frame, **options)


def test_fitting_a_network_invents_no_table_for_a_missing_column():
    net = examples.sprinkler()
    frame = bayesnet.sample(net, 200, rng=0)
    with pytest.raises(fi.UnknownNameError, match="None of the columns"):
        bayesnet.fit(net, frame.add_prefix("x_"))
    with pytest.raises(fi.InputError, match="'Rain' looks like"):
        bayesnet.fit(net, frame.rename(columns={"rain": "Rain"}))
    with pytest.warns(fi.InferenceWarning, match="no cells for 'wet'"):
        fitted = bayesnet.fit(net, frame.rename(columns={"wet": "damp"}))
    np.testing.assert_allclose(fitted.table("wet"), 0.5)


def test_a_start_with_its_states_in_another_order_is_refused():
    net = examples.sprinkler()
    frame = bayesnet.sample(net, 20, rng=0).drop(columns="rain")
    with pytest.raises(fi.InputError, match="other parents or states"):
        bayesnet.fit(net.dag, frame, start=net, states={"rain": ["yes", "no"]})
