"""Tests `describe` against naive means and counts."""

import datetime
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

from nucleate import describe

RNG = np.random.default_rng(0)
LABELS = RNG.integers(0, 4, 20_000)
X = (RNG.normal(size=(20_000, 5)) + LABELS[:, None] * [0, 1, -1, 3, 0.1]) * (RNG.random((20_000, 5)) < 0.6)
WEIGHTS = RNG.random(20_000) * (RNG.random(20_000) < 0.9)


def assert_statistics_match(description, X, weights, offset=0.0, atol=1e-10):
    """`X` is the described input minus `offset`."""
    X = np.ma.masked_invalid(np.asarray(X, dtype=np.float64))
    means = np.array([np.ma.average(X[i == LABELS], 0, weights[i == LABELS]) for i in range(4)])
    overall = np.ma.average(X, 0, weights)
    std = np.sqrt(np.ma.average((X - overall) ** 2, 0, weights))
    np.testing.assert_allclose(description.means - offset, means, atol=atol)
    np.testing.assert_allclose(description.overall_mean - offset, overall, atol=atol)
    np.testing.assert_allclose(description.overall_std, std, atol=atol)
    np.testing.assert_allclose(description.deviations, (means - overall) / std, atol=2 * atol)
    np.testing.assert_allclose(description.shares, np.bincount(LABELS, weights) / weights.sum())
    np.testing.assert_array_equal(description.sizes, np.bincount(LABELS))


CONTAINERS = [
    np.array,
    np.asfortranarray,
    scipy.sparse.csr_array,
    scipy.sparse.coo_matrix,
    pd.DataFrame,
    pl.DataFrame,
]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("offset", [0.0, 1e12, np.array([0, 1e12, 0, 0, -1e9])])
def test_weighted_statistics_are_accurate_at_any_offset(container, offset):
    shifted = X + offset
    description = describe(container(shifted), LABELS, sample_weight=WEIGHTS)
    assert_statistics_match(
        description, shifted - offset, WEIGHTS, offset, atol=1e-10 + np.spacing(np.max(offset))
    )


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", ">f8"])
def test_every_dtype_is_summed_in_float64(dtype):
    assert_statistics_match(describe(X.astype(dtype), LABELS), X.astype(dtype), np.ones(len(X)))


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, pl.DataFrame, np.ndarray.tolist])
def test_missing_values_are_excluded_per_column(container):
    incomplete = np.where((X > 1) & [True, False, True, False, False], np.nan, X)
    description = describe(container(incomplete), LABELS, sample_weight=WEIGHTS)
    assert_statistics_match(description, incomplete, WEIGHTS)
    assert description.missing == {j: np.isnan(incomplete[:, j]).sum() for j in (0, 2)}


def test_deviations_are_invariant_to_tiny_values_and_huge_weights():
    description = describe(X * 1e-200, LABELS, sample_weight=WEIGHTS * 1e306)
    expected = describe(X, LABELS, sample_weight=WEIGHTS)
    np.testing.assert_allclose(description.deviations, expected.deviations)
    np.testing.assert_allclose(description.overall_std * 1e200, expected.overall_std)
    np.testing.assert_allclose(description.shares, expected.shares)


def test_constant_column_is_not_in_summaries():
    description = describe(np.column_stack([np.full(len(X), 0.1), X[:, 0]]), LABELS, sample_weight=WEIGHTS)
    assert (description.means[:, 0].tolist(), description.overall_std[0]) == ([0.1] * 4, 0)
    assert set(description.summaries.values()) == {"nothing stands out"}


def test_summaries_depend_on_deviations_and_not_units():
    table = {"cents": [9e6, 1e6, 0, 1e6, 0, 1e6], "km": [0.001] * 2 + [0.002] * 4, "flat": [1, 2, 1, 2, 1, 2]}
    assert describe(table, ["far", "near", "mid", "mid", "mid", "mid"]).summaries == {
        "far": "very high cents, low km, low flat",
        "mid": "high km, slightly low cents",
        "near": "low km, high flat, slightly low cents",
    }


DAYS = [datetime.date(2024, 1, day) for day in (1, 2)]
MIXED = {
    "count": [1, 2, None, 10, 20, 30],
    "price": [Decimal("0.5"), Decimal("1.5"), None, Decimal(2), Decimal(2), Decimal(2)],
    "town": ["Oslo", "Oslo", None, "Rome", "Rome", "Oslo"],
    "member": [True, None, True, False, False, False],
    "day": [DAYS[0], DAYS[0], DAYS[1], DAYS[1], DAYS[1], None],
    "nothing": [None] * 6,
}
FRAMES = {
    "dict": lambda: MIXED,
    "pandas": lambda: pd.DataFrame(MIXED),
    "nullable": lambda: pd.DataFrame(MIXED).convert_dtypes().astype({"town": "category", "day": "M8[ns]"}),
    "polars": lambda: pl.DataFrame(MIXED),
    "enum": lambda: pl.DataFrame(MIXED).cast({"town": pl.Enum(["Rome", "Oslo"]), "day": pl.Datetime}),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_mixed_columns_with_missing_values(frame):
    description = describe(frame(), [7, 7, 7, -1, -1, -1])
    assert description.clusters == [-1, 7]
    assert description.means[:, :2].tolist() == [[20, 2], [1.5, 1]]
    assert description.commonest[2].by_cluster == [[("Rome", 2 / 3), ("Oslo", 1 / 3)], [("Oslo", 1)]]
    assert description.missing == {0: 1, 1: 1, 2: 1, 3: 1, 4: 1, 5: 6}
    table = description.to_pandas()
    assert list(table.columns) == ["rows", "share", *MIXED, "summary"]
    assert table.loc[7].tolist()[:7] == [3, 0.5, 1.5, 1, "Oslo", "yes", "2024-01-01"]
    assert table.loc["overall"].tolist()[:5] == [6, 1, pytest.approx(12.6), pytest.approx(1.6), "Oslo"]
    assert "member: yes, 100%" in description.summaries[7]
    assert ["nothing", "-", "-", "-"] in [line.split() for line in str(description).splitlines()]


def test_durations_lists_and_long_integers():
    frame = pl.DataFrame(
        {
            "wait": [datetime.timedelta(hours=2)] * 2,
            "tags": [[1], [1]],
            "n": pl.Series([1, 2], dtype=pl.Int128),
        }
    )
    assert describe(frame, [0, 0]).to_pandas().loc[0].tolist()[2:5] == ["2:00:00", "[1]", 1.5]


def test_weights_determine_most_frequent_value_and_can_be_zero_for_a_cluster():
    frame = pd.DataFrame({"code": pd.Categorical([1, 1, 2, None, 1]), "x": [1.0, 1, 6, 0, 5]})
    description = describe(frame, [0, 0, 0, 0, 1], sample_weight=[1, 1, 8, 0, 0])
    assert description.commonest[0].by_cluster == [[("2", 0.8), ("1", 0.2)], []]
    np.testing.assert_array_equal(description.means[:, 1], [5, np.nan])
    assert description.summaries[1] == "no weight"
    assert "weighted" in str(description)


def test_unique_and_mostly_missing_values_are_not_in_summaries():
    table = {"who": list("abcdefghijk"), "remark": ["late", "late", *[None] * 3, "ok", "ok", *[None] * 4]}
    assert set(describe(table, [0] * 5 + [1] * 5 + [2]).summaries.values()) == {"nothing stands out"}


def test_repeated_and_reserved_names_keep_their_columns():
    frame = pd.DataFrame([[1, "a", 3], [5, "b", 7]], columns=["rows", "x", "x"])
    table = describe(frame, ["overall", "z"]).to_pandas()
    assert list(table.columns) == ["rows_", "share", "rows", "x", "x", "summary"]
    assert table.loc["overall_"].tolist()[:5] == [2, 1, 3, "a", 5]


def test_wide_sparse_data_stays_sparse_and_shows_distinguishing_columns():
    rows = np.arange(len(LABELS))
    indices = np.r_[rows, rows], np.r_[LABELS * 1000, 5000 + rows]
    words = scipy.sparse.csr_array((np.ones(2 * len(rows)), indices), (len(rows), 100_000))
    tracemalloc.start()
    text = str(describe(words, LABELS))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    shown = [int(line.split()[1]) for line in text.splitlines() if line.startswith("feature")]
    assert sorted(shown) == [0, 1000, 2000, 3000]
    assert "4 most distinctive of 100,000 columns" in text


def test_many_clusters_are_limited_to_largest_and_wrapped():
    labels = np.repeat(np.arange(60), np.arange(1, 61))
    description = describe({"x": 1000.0 * labels, "long " * 30: -labels}, labels)
    lines = str(description).splitlines()
    assert max(map(len, lines)) <= 110
    printed = [float(field) for line in lines if line.startswith("x ") for field in line.split()[2:]]
    assert printed == [1000 * label for label in range(20, 60)]
    assert lines[-1] == "Showing the 40 largest of 60 clusters."
    assert len(description.to_pandas()) == 61


@pytest.mark.parametrize(("low", "high"), [(1e12 + 0.25, 1e12 + 0.75), (1e-30, 3e-30), (2e30, 3e30), (-1, 1)])
def test_printed_means_have_enough_digits_to_differ(low, high):
    line = str(describe([[low], [high]], [0, 1])).splitlines()[-1]
    assert [float(field) for field in line.split()[-2:]] == [low, high]


def test_users_text_is_escaped():
    description = describe({"<b>\x1b[0m": ["<i>", "<i>", "&\n", "&\n"]}, ["<u>", "<u>", "v", "v"])
    html = description._repr_html_()
    assert not any(tag in html for tag in ("<b>", "<i>", "<u>"))
    assert all(tag in html for tag in ("&lt;b&gt;", "&lt;i&gt;", "&lt;u&gt;", "&amp;"))
    assert all(line.isprintable() for line in str(description).split("\n"))


@pytest.mark.parametrize(
    ("table", "labels", "options", "message"),
    [
        ([1, 2], [0, 1], {}, r"rows and columns, not of shape \(2,\)"),
        (pd.DataFrame({"a": []}), [], {}, "rows and columns"),
        ({"a": [1, 2], "b": [1]}, [0, 1], {}, "equally long"),
        ([[1], [2]], [0], {}, "X has 2 rows"),
        ([[1], [2]], [0, np.nan], {}, "labels contains NaN"),
        ([[1], [2]], ["a", None], {}, "none missing"),
        ([[1], [2]], [0, 1], {"feature_names": ["a", "b"]}, "2 names, but X has 1"),
        ({"a": ["x", "y"]}, [0, 1], {"sample_weight": [1, -1]}, "not negative"),
        ({"a": [1, None]}, [0, 1], {"sample_weight": [1]}, "1 values, but X has 2 rows"),
        ([[1], [2]], [0, 1], {"sample_weight": [0, 0]}, "weight is zero"),
        ({"a": [1, 2], "b": [1, np.inf]}, [0, 1], {}, "infinity at row 1 of column 'b'"),
        (scipy.sparse.csr_array([[1, np.nan]]), [0], {}, "NaN"),
    ],
)
def test_invalid_input_is_rejected_with_cause(table, labels, options, message):
    with pytest.raises(ValueError, match=message):
        describe(table, labels, **options)


def test_lazy_frame_is_rejected():
    with pytest.raises(TypeError, match="collect"):
        describe(pl.LazyFrame({"a": [1]}), [0])


def test_no_optional_package_is_needed():
    code = """import sys
sys.modules.update(pandas=None, polars=None, matplotlib=None)
import nucleate
print(nucleate.describe([[1, "a"], [1, "a"], [2, "b"], [2, "b"]], [0, 0, 1, 1]))"""
    assert "low feature 0; feature 1: a, 100%" in subprocess.check_output(
        [sys.executable, "-c", code], text=True
    )


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_huge_values_do_not_overflow(container):
    description = describe(container(X * 1e160), LABELS)
    expected = describe(X, LABELS)
    np.testing.assert_allclose(description.means / 1e160, expected.means)
    np.testing.assert_allclose(description.deviations, expected.deviations)


def get_printed_rows(description):
    """Maps the name of each printed row to its values, for four clusters."""
    rows = [line.rsplit(maxsplit=5) for line in str(description).split("\n\n")[2].splitlines()]
    return {name: values for name, *values in rows}


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_category_fractions_match_crosstab(weights):
    plans = np.array(["free", "basic", "pro", None])[np.digitize(X[:, 3], [0.5, 4, 9])]
    description = describe(pd.DataFrame({"plan": plans}), LABELS, sample_weight=weights)
    values = np.ones(len(X)) if weights is None else weights
    expected = pd.crosstab(LABELS, plans, values, aggfunc="sum", normalize="index", margins=True)
    frame = description.to_pandas(fractions=True)
    printed_rows = get_printed_rows(description)
    assert set(description.fractions[0]) == set(expected)
    for plan in expected:
        np.testing.assert_allclose(frame[f"plan: {plan}"], expected[plan])
        percentages = [float(text.strip("<>%")) for text in printed_rows[f"plan: {plan}"]]
        np.testing.assert_allclose(percentages, 100 * np.roll(expected[plan], 1), atol=1)


def test_summaries_name_categories_and_booleans():
    table = {"Contract": ["two year"] * 13 + ["monthly"] * 19, "Paperless": [False] * 16 + [True] * 16}
    assert describe(table, [0] * 16 + [1] * 16).summaries == {
        0: "Paperless: no, 100%; Contract: two year, 81%",
        1: "Paperless: yes, 100%; Contract: monthly, 100%",
    }


def test_ordered_categories_keep_their_order():
    sizes = pd.Categorical(["large", "large", "small"], ["small", "medium", "large"], ordered=True)
    assert list(describe({"size": sizes}, [0, 0, 1]).fractions[0]) == ["small", "large"]


def test_infrequent_categories_are_merged_into_one_row():
    description = describe({"town": [f"town {row % 40}" for row in range(len(X))]}, LABELS)
    assert len(description.fractions[0]) == 32
    assert get_printed_rows(description)["town: (other)"][0] == "20%"


def test_identifiers_are_omitted_and_listed():
    table = {"customer_id": range(40), "email": [f"user{row}@x" for row in range(40)], "age": [20, 60] * 20}
    description = describe(table, [0] * 19 + [1] * 21)
    assert description.omitted == [0, 1]
    assert list(description.to_pandas()) == ["rows", "share", "age", "summary"]
    *lines, note = str(description).splitlines()
    assert not any("customer_id" in line or "email" in line for line in lines)
    assert note == "Identifiers and free text are omitted: customer_id, email."
