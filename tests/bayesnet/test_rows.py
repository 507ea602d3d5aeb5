import io
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest

import fastinfer as fi
from fastinfer import bayesnet
from tests.bayesnet import examples
from tests.bayesnet.examples import enumerate_joint, marginal_of, sprinkler


def with_gaps(frame, share):
    return frame.mask(np.random.default_rng(1).random(frame.shape) < share)


def findings(row):
    return {name: cell for name, cell in row.items() if isinstance(cell, str)}


@pytest.mark.parametrize(("rows", "share"), [(3, 0.3), (70, 0.0), (70, 0.05), (130, 0.5)])
def test_each_row_matches_enumeration(rows, share):
    net = examples.random_network(np.random.default_rng(rows), 8, zeros=0.2)
    frame = with_gaps(bayesnet.sample(net, rows, rng=0), share).drop(columns="v1")
    before = frame.copy()
    predicted, logs = bayesnet.predict(net, frame, "v3"), bayesnet.log_likelihood(net, frame)
    filled = bayesnet.log_likelihood(net, bayesnet.impute(net, frame))
    for index, row in enumerate(frame.to_dict("records")):
        table = enumerate_joint(net, findings(row))
        assert np.exp([logs[index], filled[index]]) == pytest.approx([table.sum(), table.max()])
        table = enumerate_joint(net, findings(row | {"v3": None}))
        np.testing.assert_allclose(predicted[index], marginal_of(net, table, "v3"), atol=1e-14)
    pd.testing.assert_frame_equal(frame, before)


def test_scattered_gaps_are_easy_in_a_network_too_dense_to_query():
    net = examples.grid(40, states=3)
    frame = with_gaps(bayesnet.sample(net, 6, rng=0), 0.05)
    evidence = findings(frame.iloc[5].to_dict() | {"20,20": None})
    expected = bayesnet.query(net, evidence, "20,20")["20,20"]
    np.testing.assert_allclose(bayesnet.predict(net, frame, "20,20")[5], expected)
    with pytest.raises(fi.LimitError, match="a row needs"):
        bayesnet.log_likelihood(net, frame[["39,39", "39,38"]])


def test_every_kind_of_frame_gives_the_same_answer():
    pl = pytest.importorskip("polars")
    net, cells = sprinkler(), {"wet": ["yes", None, "no", ""], "cloudy": [None, "no", "yes", "no"]}
    expected = [bayesnet.query(net, row)["rain"] for row in pd.DataFrame(cells).to_dict("records")]
    frames = [pd.DataFrame(cells, [7, 7, 2, 0], dtype=t) for t in (object, "string", "category")]
    kinds = pl.String, pl.Categorical, pl.Enum(["yes", "", "unused", "no"])
    frames += [cells, pl.LazyFrame(cells), *(pl.DataFrame(cells).cast(kind) for kind in kinds)]
    for frame in frames:
        np.testing.assert_allclose(bayesnet.predict(net, frame, "rain"), expected)
        assert list(bayesnet.impute(net, frame)["wet"]) == ["yes", "no", "no", "no"]


def test_cells_match_as_a_csv_reader_leaves_them():
    net = bayesnet.Network()
    net.add("n", ["10", "01", "2.50"], [0.5, 0.3, 0.2])
    net.add("b", ["TRUE", "FALSE"], [0.9, 0.1])
    text = "n,b,other\n01,TRUE,x\n,FALSE,y\n2.50,,z\n"
    pl = pytest.importorskip("polars")
    for frame in pd.read_csv(io.StringIO(text)), pl.read_csv(text.encode()):
        np.testing.assert_allclose(np.exp(bayesnet.log_likelihood(net, frame)), [0.27, 0.1, 0.2])


def test_a_state_that_pandas_took_for_an_empty_cell_is_pointed_out():
    net = bayesnet.Network()
    net.add("damage", ["None", "Mild"], [0.5, 0.5])
    frame = pd.read_csv(io.StringIO("damage\n" + "None\nMild\n" * 30))
    with pytest.warns(fi.InferenceWarning, match="keep_default_na"):
        bayesnet.log_likelihood(net, frame)


def test_impossible_rows_give_nan_and_one_warning():
    frame = {"sprinkler": ["no"] * 40, "rain": ["no", "yes"] * 20, "wet": ["yes"] * 40}
    with pytest.warns(fi.InferenceWarning, match="20 of 40 rows") as caught:
        predicted = bayesnet.predict(sprinkler(), frame, "cloudy")
    assert len(caught) == 1
    assert np.isnan(predicted[::2]).all()
    np.testing.assert_allclose(predicted[1::2], [[5 / 41, 36 / 41]] * 20)
    assert (bayesnet.log_likelihood(sprinkler(), frame)[::2] == -np.inf).all()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"wet": ["yes", None, "yess"]}, "Row 2 of column 'wet'.*Did you mean 'yes'"),
        ({"wet": ["yes"], "Cloudy ": ["no"]}, "looks like the variable 'cloudy'"),
        ({"wet;cloudy": ["yes;no"]}, "None of the columns"),
        ({"wet": ["yes"], "cloudy": []}, "differ in length"),
        (pd.DataFrame([["no", "no"]], columns=["wet", "wet"]), "more than one column"),
        (np.zeros((2, 2)), "data frame"),
    ],
)
def test_bad_frames_are_explained(frame, message):
    with pytest.raises(fi.FastinferError, match=message):
        bayesnet.predict(sprinkler(), frame, "rain")


def test_no_rows_give_no_answers():
    frame = bayesnet.sample(sprinkler(), 0)
    assert bayesnet.predict(sprinkler(), frame, "rain").shape == (0, 2)
    assert bayesnet.impute(sprinkler(), frame).shape == (0, 4)


def test_threads_change_nothing():
    net = examples.random_network(np.random.default_rng(0), 20)
    frames = [bayesnet.sample(net, 70_000, rng=0, threads=threads) for threads in (1, 3)]
    assert frames[0].equals(frames[1])
    frame = with_gaps(frames[0][:9000], 0.2)
    np.testing.assert_array_equal(*(bayesnet.predict(net, frame, "v5", threads=t) for t in (1, 3)))
    fits = [bayesnet.fit(net, frame, tol=0, max_iterations=2, threads=t) for t in (1, 3)]
    examples.assert_same_network(*fits)


def test_an_executor_changes_nothing():
    net = examples.random_network(np.random.default_rng(0), 20)
    frame = with_gaps(bayesnet.sample(net, 5000, rng=0), 0.2)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        predicted = bayesnet.predict(net, frame, "v5", executor=pool)
        logs = bayesnet.log_likelihood(net, frame, executor=pool)
        with pytest.raises(fi.LimitError, match="a row needs"):
            bayesnet.predict(net, frame, "v5", executor=pool, max_memory=8)
    np.testing.assert_array_equal(predicted, bayesnet.predict(net, frame, "v5"))
    np.testing.assert_array_equal(logs, bayesnet.log_likelihood(net, frame))
