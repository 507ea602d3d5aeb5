import numpy as np
import pandas as pd
import pytest

from fastinfer import DAG, InputTypeError, bayesnet

TEXT_FORMS = ["list", "object", "str", "string", "chunks", "polars", "categorical", "arrow"]


def frame_of(cells, form):
    """The cells as a column that is a slice of a longer one."""
    padded = [cells[1], *cells]
    if form == "list":
        return {"x": cells}
    if form in ("polars", "categorical"):
        pl = pytest.importorskip("polars")
        return pl.DataFrame(
            {"x": padded}, {"x": pl.String if form == "polars" else pl.Categorical}
        )[1:]
    if form == "arrow":
        return pytest.importorskip("pyarrow").table({"x": padded})[1:]
    if form == "chunks":
        parts = [padded[:7], [], padded[7:]]
        return pd.concat([pd.DataFrame({"x": part}, dtype="string") for part in parts])[1:]
    return pd.DataFrame({"x": pd.Series(np.repeat(np.array(padded, object), 2), dtype=form)})[2::2]


def assert_read_as(frame, codes, states):
    chances = np.arange(1, len(states) + 1) / (len(states) * (len(states) + 1) / 2)
    net = bayesnet.Network()
    net.add("x", states, chances)
    expected = np.where(codes < 0, 1, chances[codes])
    np.testing.assert_allclose(np.exp(bayesnet.log_likelihood(net, frame)), expected)
    assert sorted(bayesnet.fit(net.dag, frame, kind="discrete").states("x")) == sorted(states)


@pytest.mark.parametrize("count", [3, 200, 255, 300])
@pytest.mark.parametrize("form", TEXT_FORMS)
def test_every_form_of_text_gives_each_row_its_state(form, count):
    states = [f"{'é' * (i % 20)}{i}{'z' * (i % 3 * 5)}" for i in range(count)]
    codes = np.random.default_rng(0).permutation(np.tile(np.arange(-1, count), 3))
    assert_read_as(frame_of([[*states, None][code] for code in codes], form), codes, states)


@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize("dtype", ["float32", "float64", ">f8", "int16", "int64", "object"])
def test_every_type_of_number_gives_each_row_its_state(dtype, count):
    codes = np.tile(np.arange(0 if "int" in dtype else -1, count), 3)
    cells = np.where(codes < 0, np.nan, codes - 2).astype(dtype)
    assert_read_as({"x": cells}, codes, [str(code - 2) for code in range(count)])


def test_a_cell_that_holds_a_list_is_refused():
    with pytest.raises(InputTypeError, match="must hold labels"):
        bayesnet.learn_structure(pd.DataFrame({"x": [[1], [2]]}))


def test_a_dict_takes_any_library_s_columns_and_keeps_their_order():
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    order, cells = ["low", "mid", "high"], ["high", None, "low", "high"]
    arrow = pa.DictionaryArray.from_arrays(pa.array([2, None, 0, 2]), order, ordered=True)
    for column in [
        pd.Categorical(cells, order),
        pl.Series(cells, dtype=pl.Enum(order)),
        arrow,
        pd.Series(pd.arrays.ArrowExtensionArray(arrow)),
    ]:
        net = bayesnet.fit(DAG(nodes=["x"]), {"x": column})
        assert net.states("x") == order
        np.testing.assert_allclose(net.table("x"), [1 / 3, 0, 2 / 3], atol=1e-4)


def test_masked_cells_and_missing_dates_are_empty():
    masked = np.ma.array([5, 7, 9], mask=[0, 1, 0])
    dates = np.array(["2020-01-01", "NaT", "2020-01-02"], "M8[D]")
    net = bayesnet.fit(DAG(nodes="md"), {"m": masked, "d": dates})
    assert (net.states("m"), net.states("d")) == (["5", "9"], ["2020-01-01", "2020-01-02"])
