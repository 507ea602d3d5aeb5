import pickle

import pytest

import fastinfer as fi
from fastinfer.inference.results import Check, Table


def test_only_a_failed_check_warns_and_it_points_at_the_caller():
    Check.of().warn("NUTS")
    Check.skipped().warn("NUTS")
    with pytest.warns(fi.InferenceWarning, match="NUTS failed its check: one; two") as caught:
        Check.of(["one", "two"]).warn("NUTS")
    assert [warning.filename for warning in caught] == [__file__]


def test_figures_read_as_attributes_and_survive_pickling():
    check = pickle.loads(pickle.dumps(Check.of(["bad"], k_hat=0.9123)))
    assert (check.passed, check.k_hat) == (False, 0.9123)
    assert str(check) == "check FAILED (k_hat=0.912)\n  - bad"
    with pytest.raises(AttributeError, match="k_hat"):
        _ = check.ess


def test_cells_rows_and_columns_are_found_by_name():
    table = Table(["a", "b[0]"], {"mean": [1.0, 2.0], "note": ["x", None]})
    assert table["b[0]", "mean"] == 2
    assert table["a"] == {"mean": 1.0, "note": "x"}
    assert table["mean"].tolist() == [1, 2]
    assert "b" in table
    assert "c" not in table


def test_enough_digits_are_printed_to_resolve_the_spread():
    assert "2021.346" in str(Table(["year"], {"mean": [2021.3456], "sd": [0.03]}))


def test_labels_stay_text_in_html():
    page = Table(["<b>"], {"<i>": ["<u>"]}, title="<s>", notes=["<a>"])._repr_html_()
    assert not any(tag in page for tag in ("<b>", "<i>", "<u>", "<s>", "<a>"))
    assert "&lt;b&gt;" in page


def test_a_long_table_says_how_much_it_leaves_out():
    table = Table(range(1000), {"n": range(1000)})
    assert "(800 more)" in str(table)
    assert len(table.to_text().splitlines()) == 1001
