"""Files as other programs save them give the result of the clean file."""

import csv
import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_runner import NUMBERS_ONLY, get_report, run_command, write_file

ROW_COUNT = 12
X = (
    np.random.default_rng(0).random((ROW_COUNT, 3)) * 4 + np.repeat([[1], [20]], ROW_COUNT // 2, axis=0)
).round(2)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
NAMES = [f"Town {letter}" for letter in "ABCDEFGHIJKL"]
NAMED = FRAME.set_axis(NAMES)
SCATTERED = [7, 9130, 52, 840, 3, 66, 4100, 19, 275, 1208, 31, 598]
CSV = FRAME.to_csv(index=False, lineterminator="\n")


def fit_two_clusters(arguments):
    return get_report(f"fit {arguments} -k 2 {NUMBERS_ONLY}")


def assert_clustered(report, matrix):
    """The rows are in two halves that lie far apart."""
    assert report["rows_used"] == len(matrix)
    centers = sorted(list(cluster["center"].values()) for cluster in report["clusters"])
    halves = np.split(np.asarray(matrix, float), 2)
    np.testing.assert_allclose(centers, sorted(half.mean(axis=0).tolist() for half in halves), rtol=1e-6)


def format_amounts(form, frame=FRAME, **options):
    return frame.assign(b=frame["b"].map(form.format)).to_csv(index=False, **options)


def format_lines(separator, rows=X):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


SAME_NUMBERS = {
    "an index with gaps": FRAME.set_axis(SCATTERED).to_csv(),
    "an index of two levels": FRAME.set_axis(
        pd.MultiIndex.from_arrays([SCATTERED, SCATTERED[::-1]])
    ).to_csv(),
    "an index read back twice": FRAME.assign(**{"Unnamed: 0.1": SCATTERED, "level_0": SCATTERED}).to_csv(),
    "an index above positions": pd.DataFrame(X).to_csv(),
    "positions as names": pd.DataFrame(X).to_csv(index=False),
    "shuffled row numbers": FRAME.assign(n=[5, 3, 12, 1, 8, 13, 2, 9, 4, 11, 6, 10]).to_csv(index=False),
    **{
        name: FRAME.assign(**{name: SCATTERED}).to_csv(index=False)
        for name in ["ID#", "Order #", "InvoiceNo", "Cust. No.", "postcode", "item-id"]
    },
    "a code with a letter": FRAME.assign(StockCode=["7A", *SCATTERED[1:]]).to_csv(index=False),
    "row names": NAMED.to_csv(index_label=False),
    "row names, as R saves them": NAMED.to_csv(index_label=False, sep=" ", quoting=csv.QUOTE_NONNUMERIC),
    "row numbers without a header field": FRAME.set_axis(SCATTERED).to_csv(index_label=False, sep="\t"),
    "a title above row names": "Towns\n\n" + NAMED.to_csv(index_label=False, sep="\t"),
    "a printed frame": FRAME.to_string(),
    "a printed frame with spaces in fields": NAMED.rename(columns={"a": "a in cm"}).to_string(),
    "right-aligned": "".join(f"{a:9}{b:9}{c:9} \n" for a, b, c in X),
    "aligned below a title": "Sizes of towns in the north\n\na b c\n" + format_lines("   "),
    "aligned, with decimal commas": format_lines("  ").replace(".", ","),
    "spaces and tabs": format_lines(" \t"),
    "a doubled tab": format_lines("\t", X[:5]) + format_lines("\t\t", X[5:6]) + format_lines("\t", X[6:]),
    "a header in a comment": "# a b c\n" + format_lines(" "),
    "years": '"Source","Survey",\n\n"name","1990","2000","2015",\n'
    + NAMED.assign(end="").to_csv(header=False),
    "quantiles as names": "5%,50%,95%\n" + format_lines(","),
    "quotes as text": FRAME.assign(who="Al").to_csv(sep="\t").replace("Al", '"Weird" Al', 1),
    "an open quote as text": FRAME.assign(who="Al").to_csv(sep="\t").replace("Al", '"Al', 1),
    "line breaks in fields": FRAME.assign(**{"a\nnote": 'one,\n\n"two"'}).to_csv(index=False),
    "blank rows of any width": CSV + ",,,,,,,\n \n,\n",
    "totals, named in a column of numbers": CSV + "Total,150,150\n",
    "a null byte": FRAME.assign(who="Al").to_csv().replace("Al", "A\0l", 1),
    "percent": format_amounts("{}%"),
    "percent after a space": format_amounts("{}\u00a0%"),
    "dollars": format_amounts("${} "),
    "reais": format_amounts("R$ {}"),
    "euros with decimal commas": format_amounts("{} €", sep=";").replace(".", ","),
    "one dollar sign": CSV.replace("\n", "\n$", 1),
    "a third answer": FRAME.assign(loan=["yes", "no"] * 5 + ["no", "unknown"]).to_csv(index=False),
    "vectors": pd.DataFrame({"tokens": SCATTERED, "v": X.tolist()}).to_csv(),
    "vectors, as NumPy prints them": pd.DataFrame({"v": list(X)}).to_csv(index=False),
    "UTF-16": ("\ufeff" + CSV).encode("utf-16-le"),
    "big-endian UTF-16": ("\ufeff" + CSV).encode("utf-16-be"),
}


@pytest.mark.parametrize("content", SAME_NUMBERS.values(), ids=SAME_NUMBERS)
def test_the_measurements_are_found_and_a_model_finds_them_again(content):
    assert_clustered(fit_two_clusters(f"{write_file(content)} --model model.json -o fitted.npy"), X)
    run_command("predict in.csv --model model.json -o predicted.npy")
    assert np.load("predicted.npy").tolist() == np.load("fitted.npy").tolist()


def test_an_arithmetic_progression_is_a_header():
    wide = np.hstack([X, X])
    report = fit_two_clusters(write_file("400,410,420,430,440,450\n" + format_lines(",", wide)))
    assert report["columns"][0] == "400"
    assert_clustered(report, wide)


@pytest.mark.parametrize("form", ["({})", "{}-", "-${}", "$-{}", "(${})", "$({})", "({}%)", "-{}%"])
def test_negative_amounts(form):
    assert_clustered(fit_two_clusters(write_file(format_amounts(form))), X * [1, -1, 1])


@pytest.mark.parametrize(("no", "yes"), [("FALSE", "TRUE"), ("No", "yes "), ("n", "Y"), ("f", "t")])
@pytest.mark.parametrize("header", [True, False])
def test_booleans_are_0_and_1(no, yes, header):
    flags = np.repeat([[0, 1], [1, 0]], 15, axis=0)
    text = pd.DataFrame(np.where(flags, yes, no), columns=["p", "q"]).to_csv(index=False, header=header)
    assert_clustered(fit_two_clusters(write_file(text)), flags)


def test_parquet_has_booleans_and_text_amounts():
    flags = np.arange(ROW_COUNT) % 3 == 0
    FRAME.assign(b=FRAME["b"].map("${}".format), flag=flags).to_parquet("in.parquet")
    assert_clustered(fit_two_clusters("in.parquet"), np.column_stack([X, flags]))


@pytest.mark.parametrize("name", ["lines of code", "number of rooms", "paid", "smoker_no"])
def test_counts_are_not_classified_as_identifiers(name):
    counts = [0, 1] * 6 if name == "smoker_no" else SCATTERED
    assert (
        fit_two_clusters(write_file(FRAME.assign(**{name: counts}).to_csv(index=False)))["columns"][-1]
        == name
    )


@pytest.mark.parametrize(
    ("name", "values", "sign"),
    [
        ("area", [f"{n:05}" for n in SCATTERED], "leading zeros"),
        ("custid", SCATTERED, "name ends like"),
        ("ticket", sorted(SCATTERED), "rise in every row"),
        ("joined", [40_000 + n for n in SCATTERED], "a spreadsheet's dates"),
        ("phone", [5_550_000_000 + n for n in SCATTERED], "have 10 digits"),
    ],
)
def test_a_likely_code_is_left_out_and_listed(name, values, sign):
    write_file(FRAME.assign(**{name: values}).to_csv(index=False))
    report = fit_two_clusters("in.csv")
    assert report["columns_left_out"][name].startswith("may be a code")
    assert sign in report["columns_left_out"][name]
    assert_clustered(report, X)
    assert_clustered(fit_two_clusters(f"in.csv -x {name}"), X)
    assert fit_two_clusters(f"in.csv -c a,{name}")["columns"] == ["a", name]


def test_amounts_that_decide_the_clusters_are_used_with_a_note():
    report = fit_two_clusters(
        write_file(FRAME.assign(income=[60_001 + 3 * n for n in SCATTERED]).to_csv(index=False))
    )
    assert report["notes"][0].startswith("income has over 90% of the variance")


LONG = "x,y\n" + "1,2\n" * 30_000
REJECTED = {
    "two currencies": (format_amounts("${}").replace("$", "€", 1), "row 1, column 'b' holds '€"),
    "a fraction among percentages": (format_amounts("{}%").replace("%", "", 1), "row 1, column 'b'"),
    "a percentage among fractions": (CSV + "1,5%,1\n", "row 13, column 'b' holds '5%'"),
    "no among numbers": (CSV + "1,no,1\n", "holds 'no'"),
    "a footnote mark": (CSV + "1,(1),1\n", "holds '(1)'"),
    "an underscore in a late row": (LONG + "1,2_0\n", "row 30001, column 'y' holds '2_0'"),
    "two signs in a late row": (LONG + "1,+-2\n", "holds '+-2'"),
    "a long row in a late row": (LONG + "1,2,3,4,5\n1,2\n", "row 30001: expected 2 fields, got 5"),
    "a short row in a late row": (LONG + "1\n1,2\n", "row 30001: expected 2 fields, got 1"),
    "an open quote in a late row": (LONG + '"1,2\n1,2\n', 'row 30001 has an unmatched "'),
    "an open quote after a misplaced one": (LONG + '1","2\n1,2\n', 'row 30001 has an unmatched "'),
    "text after a quote": (LONG + '"1" a,2\n', 'row 30001 has an unmatched "'),
    "thousands or decimals in a late row": (LONG + '1,"2,345"\n', "--decimal"),
    "a shorter vector": ('v\n"[1, 2]"\n"[3, 4]"\n[5]\n', "row 3, column 'v' holds '[5]'"),
    "an abridged vector": ("v\n[1 ... 2]\n[3 ... 4]\n", "row 1, column 'v' holds '[1 ... 2]'"),
    "two columns of vectors": ("u,v\n[1 2],[3 4]\n[1 3],[3 5]\n", "'u' and 'v' each hold vectors"),
    "a legacy code page": (CSV.replace("a", "é").encode("cp1252"), "--encoding"),
}


@pytest.mark.parametrize(("content", "message"), REJECTED.values(), ids=REJECTED)
def test_errors_name_their_cause(content, message):
    assert message in run_command(f"fit {write_file(content)} -k 2", status=1)


@pytest.mark.parametrize(
    ("separator", "last", "expected"),
    [("\t", "9\t\t8", [9, 8]), (";", "9,5;8", [9.5, 8]), (",", '"9,000.5",8', [9000.5, 8])],
)
def test_a_form_that_occurs_only_in_a_late_row_is_read(separator, last, expected):
    report = fit_two_clusters(write_file(LONG.replace(",", separator) + last))
    assert [list(cluster["center"].values()) for cluster in report["clusters"]] == [[1, 2], expected]


def test_a_quote_in_a_late_row_of_a_tab_separated_file_stays_text():
    text = "x\twho\n" + "1\tAl\n" * 30_000 + '9\t"Weird" Al\n'
    run_command(f"fit {write_file(text)} -k 2 -o out.tsv")
    assert pd.read_csv("out.tsv", sep="\t").iloc[-1].tolist() == [9, '"Weird" Al', 1]


def test_fields_of_every_format_stay_in_their_rows_in_a_long_file():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 3000, (300_000, 4)) + 0.5
    values[rng.random(values.shape) < 0.01] = np.nan
    forms = {"a": "{:,}", "b": "{}", "c": "${:,}", "d": "{:,}"}
    frame = pd.DataFrame(values, columns=list(forms))
    text = pd.DataFrame(
        {name: frame[name].map(form.format, na_action="ignore") for name, form in forms.items()}
    )
    text.assign(note="x" * 60).to_csv("in.csv", index=False, na_rep="n/a")  # many blocks
    run_command("fit in.csv -k 2 -o out.parquet")
    np.testing.assert_array_equal(pd.read_parquet("out.parquet")[list(forms)], values)


def test_long_rows_are_read_up_to_a_limit():
    assert_clustered(
        fit_two_clusters(write_file(FRAME.assign(note=["x" * 3_000_000, *"x" * 11]).to_csv())), X
    )
    write_file(FRAME.assign(note=["x", "x" * 40_000_000, *"x" * 10]).to_csv())
    assert run_command("fit in.csv -k 2", status=1) == "Error: line 3 is longer than the limit of 16 MB.\n"


def test_the_temporary_directory_may_have_any_name(monkeypatch):
    directory = Path("c0=it's [b]").absolute()
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    assert_clustered(fit_two_clusters(write_file(CSV)), X)


def test_gzip_and_standard_input():
    packed = gzip.compress(CSV.encode("utf-16"))
    assert_clustered(fit_two_clusters(write_file(packed, "in.CSV.GZ")), X)
    assert "cannot unpack" in run_command(f"fit {write_file(packed[:-20], 'cut.csv.gz')}", status=1)
    assert_clustered(json.loads(run_command("fit - -k 2 --scale none --json", stdin=CSV.encode("utf-16"))), X)


def test_a_workbook_is_read_like_text():
    book = openpyxl.Workbook()
    book.active.append(["A cover", 2020])
    sheet = book.create_sheet("Towns")
    for row in [
        ["Sizes"],
        [],
        ["id", 2001, 2002, 2003],
        *([n, *x] for n, x in zip(SCATTERED, X, strict=True)),
    ]:
        sheet.append(row)
    other = book.create_sheet("Other")
    for row in [["big", "x"], [True, 1], [False, 30]]:
        other.append(row)
    book.save("in.xlsx")
    report = fit_two_clusters("in.xlsx")
    assert_clustered(report, X)
    assert (report["columns"], "'Towns'" in report["notes"][0]) == (["2001", "2002", "2003"], True)
    assert_clustered(fit_two_clusters("in.xlsx --sheet other"), [[1, 1], [0, 30]])
    assert "no sheet is named 'none'" in run_command("fit in.xlsx --sheet none", status=1)
    assert "cannot read the workbook" in run_command(f"fit {write_file(CSV, 'text.xlsx')}", status=1)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.list_(pa.float32(), 3), pa.large_list(pa.float32())]
)
def test_a_list_column_is_clustered_alone(kind):
    vectors = pa.array([*X.tolist(), [1, None, 1]], kind)
    tags = [list(range(n % 5)) for n in range(ROW_COUNT + 1)]
    pq.write_table(pa.table({"tokens": [*SCATTERED, 5], "tags": tags, "v": vectors}), "in.parquet")
    report = fit_two_clusters("in.parquet --model model.json -o out.parquet")
    assert_clustered(report, X)
    assert (report["columns"], report["rows_left_out"]) == (["v[0]", "v[1]", "v[2]"], [13])
    assert pq.read_table("out.parquet")["v"].to_pylist() == vectors.to_pylist()
    assert get_report("fit in.parquet --init model.json")["rows_moved"] == 0
    assert fit_two_clusters("in.parquet -x v")["columns"] == ["tokens"]
    assert "the only one in --columns" in run_command("fit in.parquet -c v,tokens", status=1)


def test_a_model_of_vectors_needs_their_length():
    pq.write_table(pa.table({"v": [None, *X.tolist()]}), "in.parquet")
    assert fit_two_clusters("in.parquet --model model.json")["rows_left_out"] == [1]
    pq.write_table(pa.table({"v": X[:, :2].tolist()}), "new.parquet")
    message = run_command("predict new.parquet --model model.json", status=1)
    assert "vectors of 3 numbers, but column 'v' holds vectors of 2" in message


def test_a_stored_model_keeps_columns_that_a_fit_would_leave_out():
    write_file(FRAME.assign(InvoiceNo=SCATTERED, flag="yes", v=X.tolist()).to_csv())
    model = {
        "format": "nucleate-model",
        "version": 1,
        "width": None,
        "metric": "euclidean",
        "standardize": None,
    }
    write_file(
        json.dumps(model | {"columns": ["column1", "InvoiceNo"], "centers": [[0, 0], [0, 2000]]}),
        "model.json",
    )
    run_command("predict in.csv --model model.json -o out.npy")
    assert np.load("out.npy").tolist() == [int(n > 1000) for n in SCATTERED]


def test_wide_decimals_are_read_correctly():
    wide = pa.array(X[:, 1]).cast(pa.decimal256(50, 2))
    pq.write_table(pa.table({"a": X[:, 0], "b": wide, "c": X[:, 2]}), "in.parquet")
    assert_clustered(fit_two_clusters("in.parquet"), X)
