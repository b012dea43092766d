"""The command reads text files in many dialects and .npy files, and rejects invalid ones."""

import os
import re

import numpy as np
import pytest
from command_runner import run_command, write_file
from example_table import BODY, CENTERS, CLEAN, EUROPEAN, POINTS, fit_centers, read_rows

pytestmark = pytest.mark.usefixtures("clean_file")


def remove_names(text):
    return re.sub(r"(?m)^[a-z]+[,;]", "", text)


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "decimal commas in every field": "x;y\n0,5;1,0\n1,5;3,0\n20,5;11,0\n21,5;13,0\n",
    "decimal commas, no header": "0,5\t1,0\n1,5\t3,0\n20,5\t11,0\n21,5\t13,0\n",
    "quoted decimal commas": re.sub(r"(\d+)\.5", r'"\1,5"', CLEAN),
    "byte-order mark": "\ufeff" + remove_names(BODY),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Sales, 2020\n\n" + EUROPEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "blank lines": CLEAN.replace("c,", "\n  \nc,") + ",,\n" * 20,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "name,x,y\n" + BODY.replace("\n", ",\n"),
    "no header": BODY,
    "hash and apostrophes": CLEAN.replace("b,", "#b,").replace("c,", "'c,").replace("e,2", "e',2"),
    "missing values": CLEAN + "g,NA,1\nh,2,\ni,n/a,NaN\n",
    "units": "name,x,y\n,cm,kg\n" + BODY,
    "repeated header": CLEAN.replace("d,", "name,x,y\nd,"),
    "totals": CLEAN + "Total,66,42\n",
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_format_variants_give_the_result_of_the_clean_file(text):
    write_file(text)
    assert fit_centers() == CENTERS


REJECTED = {
    "invalid field": (CLEAN.replace("21.5", "#DIV/0!"), "row 5, column 'x' holds '#DIV/0!'"),
    "invalid field in the first row": (CLEAN.replace("a,0.5", "a,1_0"), "row 1, column 'x' holds '1_0'"),
    "infinity": (CLEAN.replace("21.5", "inf"), "row 5, column 'x' holds 'inf'"),
    "other decimal mark": (EUROPEAN.replace("21,5", "21.5"), "row 5, column 'x' holds '21.5'"),
    "long last row": (CLEAN + "g,1,2,3\n", "row 7: expected 3 fields, got 4"),
    "short row": (CLEAN.replace("c,1,2", "1,2"), "row 3: expected 3 fields, got 2"),
    "one column of decimal commas": ("x\n1,5\n2,5\n3,5\n", "--separator"),
    "open quote": (CLEAN.replace("c,", '"c,'), 'unmatched "'),
    "thousands or decimals": ("x;y\n1.234;5\n2.345;6\n", "--decimal"),
    "years or names": ("name,1990,2020\n" + BODY, "--header"),
    "positions as names": ("0,1\n" + remove_names(BODY), "--header"),
    "no complete row": ("x,y\n1,\n,2\n", "every row has a missing value"),
    "no numbers": ("a,b\nx,z\n", "no column of numbers"),
    "one row": ("x,y\n1,2\n", "-k 2 needs 2 rows, not 1"),
    "header only": ("x,y\n", "no rows"),
    "empty": ("", "empty"),
}


@pytest.mark.parametrize(("text", "message"), REJECTED.values(), ids=REJECTED)
def test_invalid_or_ambiguous_files_are_rejected_with_the_cause(text, message):
    write_file(text)
    assert message in run_command("fit in.csv -k 2 --drop-incomplete -o out.csv", status=1)
    assert os.listdir() == ["in.csv"]


def test_an_invalid_field_in_a_late_row_is_found():
    write_file("x,y\n" + "1,2\n" * 30_000 + "3,oops\n")
    assert "row 30001, column 'y' holds 'oops'" in run_command("fit in.csv -k 2", status=1)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x;y\n1.234;5\n2.345;6\n", "--decimal ,", [[1234, 5], [2345, 6]]),
        ("x;y\n1.234;5\n2.345;6\n", "--decimal .", [[1.234, 5], [2.345, 6]]),
        ('x,y\n"1,234",0.5\n\u22122,6\n', "", [[-2, 6], [1234, 0.5]]),
        ("x;y\n1\u00a0234,5;5\n2.345;6\n", "", [[1234.5, 5], [2345, 6]]),
        ("2019,2020\n1,2\n3,4\n", "--header", [[1, 2], [3, 4]]),
        ("0,1\n3,4\n", "--no-header", [[0, 1], [3, 4]]),
        ("group,group\nx,y\n1,2\n3,4\n", "--skip 1", [[1, 2], [3, 4]]),
        ("1 2\n3 4\n", "--separator ' '", [[1, 2], [3, 4]]),
    ],
)
def test_options_or_other_fields_resolve_an_ambiguity(text, options, expected):
    write_file(text)
    assert fit_centers(f"in.csv {options}") == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_another_encoding_must_be_named(encoding):
    write_file(CLEAN.replace("name", "prénom"), encoding=encoding)
    assert "--encoding" in run_command("fit in.csv -k 2", status=1)
    assert fit_centers(f"in.csv --encoding {encoding}") == CENTERS


def test_columns_that_are_not_measurements_are_left_out_and_named():
    rows = [f"{i},{7 * i},{45000 + i % 3},{i % 2 * 9},{'' if i else 4},,{i} kg" for i in range(12)]
    write_file("\n".join([",CustomerID,Order Date,x,rare,none,mass", *rows]))
    assert run_command("fit in.csv -k 2 --drop-incomplete").splitlines()[:7] == [
        "Columns used (1): x",
        "Left out, identifier: column1, CustomerID",
        "Left out, date: Order Date",
        "Left out, mostly empty: rare",
        "Left out, empty: none",
        "Left out, text such as '0 kg': mass",
        "Rows used: 12 of 12",
    ]
    assert fit_centers("in.csv -c customerid") == [[17.5], [59.5]]


def test_columns_are_chosen_by_name_or_position():
    write_file(CLEAN.replace("name,x,y", 'name,"x, cm",Body Mass'))
    assert fit_centers("in.csv -c body_mass -c 'x, cm'") == [[2, 1], [12, 21]]
    assert fit_centers("in.csv -c 2,3") == CENTERS
    assert fit_centers("in.csv -x 2") == [[2], [12]]
    assert "no columns are named 'z'" in run_command("fit in.csv -c z", status=1)
    assert "column 'name' holds 'a'" in run_command("fit in.csv -c name", status=1)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_file_names_are_not_patterns_or_sql(suffix):
    run_command(f'fit in.csv -k 2 -o "it\'s [ab].{suffix}"')
    write_file("not the file", f"it's a.{suffix}")
    assert fit_centers(f'"it\'s [ab].{suffix}"') == CENTERS


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_npy_rows_with_nan_are_left_out(dtype):
    np.save("in.npy", np.vstack([POINTS, [np.nan, 1]]).astype(dtype))
    assert fit_centers("in.npy -o out.csv") == CENTERS
    rows = read_rows("out.csv")
    assert (rows[0], rows[1][:2], rows[-1][-1]) == (["column1", "column2", "cluster"], ["0.5", "1.0"], "")
    run_command("fit in.npy -k 1 -o labels.npy")
    assert np.load("labels.npy").tolist() == [0] * 6 + [-1]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 2, 2)), "shape (2, 2, 2)"),
        ([[1, 2], [3, np.inf]], "row 2, column 'column2' holds 'inf'"),
    ],
)
def test_invalid_arrays_are_rejected(array, message):
    np.save("in.npy", array)
    assert message in run_command("fit in.npy -k 1", status=1)
