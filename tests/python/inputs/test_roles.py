"""Tests the inference of column roles."""

import numpy as np
import pandas as pd
import pytest

from nucleate import _table
from nucleate._table.roles import infer_role

ROWS = range(100)
COUNTS = [row % 7 for row in ROWS]
AMOUNTS = [f"{row * 1.25}" for row in ROWS]


def infer_decision(name, values, **arguments):
    return infer_role(_table.read_table({name: values}).columns[0], **arguments)


@pytest.mark.parametrize(
    ("name", "values", "expected_role"),
    [
        ("x", COUNTS, "numeric"),
        ("number of children", COUNTS, "numeric"),
        ("paid", COUNTS, "numeric"),
        ("smoker_no", [0, 1, 1], "numeric"),
        ("sales_to_date", [50_000, 70_000], "numeric"),
        ("days_since_date", COUNTS, "numeric"),
        ("x", [0] * 500 + [1], "numeric"),
        ("x", [3 * row for row in ROWS], "numeric"),
        ("x", AMOUNTS, "numeric"),
        ("x", [*AMOUNTS, " ", "n/a"], "numeric"),
        ("x", [True, None, False], "boolean"),
        ("x", ["2", "4", "5+"] * 10, "categorical"),
        ("x", list(map(str, COUNTS)), "categorical"),
        ("x", [f"0{row}" for row in ROWS] * 3, "categorical"),
        ("country code", [f"c{row}" for row in ROWS] * 3, "categorical"),
        ("x", ["a", "b", "c"], "categorical"),
        ("x", ["1.2.3", "1.2.4"] * 10, "categorical"),
        ("x", pd.Categorical(COUNTS), "categorical"),
        ("x", pd.Categorical(COUNTS, ordered=True), "ordinal"),
        ("CustomerID", COUNTS, "identifier"),
        ("Unnamed: 0", [0, 1, 2], "identifier"),
        ("x", list(ROWS), "identifier"),
        ("x", [*map(float, ROWS), None], "identifier"),
        ("x", [f"user{row}" for row in ROWS], "identifier"),
        ("user_id", [f"user{row}" for row in ROWS] * 3, "identifier"),
        ("x", [f"the parcel came {row} days late" for row in ROWS] * 3, "text"),
        ("x", [f"${row},000" for row in ROWS] * 3, "text"),
        ("x", pd.to_datetime(["2024-01-01", "2024-02-01"]), "date"),
        ("x", ["2024-01-31", "2024-02-01 10:30", "never"], "date"),
        ("x", ["1/31/24", "31.1.2024"], "date"),
        ("x", ["31-Jan-2024", "January 31, 2024"], "date"),
        ("order_date", [20240131, 20240201], "date"),
        ("x", [3, None, 3], "constant"),
        ("x", [True, True], "constant"),
        ("x", ["a", "", "a"], "constant"),
        ("x", [None, np.nan], "empty"),
        ("x", ["", " "], "empty"),
        ("x", [[1, 2], [3, 4]], "unsupported"),
        ("x", [b"a", b"b"], "unsupported"),
    ],
)
def test_role_follows_type_name_and_values(name, values, expected_role):
    assert infer_decision(name, values).role == expected_role


@pytest.mark.parametrize("values", [[1.5, 1.5, 2.5], ["a", "a", "b"]])
def test_masked_rows_are_ignored(values):
    assert infer_decision("x", values, row_mask=np.array([True, True, False])).role == "constant"


def test_words_among_numbers_are_missing_and_reported():
    decision = infer_decision("x", ["?", *AMOUNTS])
    assert decision.reason == "numbers stored as text; '?' is missing"
    assert decision.missing_values == ("?",)
    np.testing.assert_array_equal(decision.column.to_numpy()[:3], [np.nan, 0, 1.25])


def test_declared_missing_word_makes_few_integers_numeric():
    assert infer_decision("x", ["1", "2", "?"]).role == "categorical"
    assert infer_decision("x", ["1", "2", "?"], missing_values=["?"]).role == "numeric"
