"""Typed formats keep their types, and the command's output reads back as its input did."""

import gzip
import json
import os
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_runner import get_report, run_command, write_file

X = [[1.234, 7], [1.5, 9], [2.25, 8], [30.5, 71], [31.75, 70], [32.5, 75]]
FRAME = pd.DataFrame(X, columns=["x", "y"])
CSV = FRAME.to_csv(index=False, lineterminator="\n")


def assert_reads_as(arguments, rows=X):
    """Compares the column means, which depend on every value."""
    report = get_report(f"fit {arguments} -k 1")
    means = report["clusters"][0]["mean"]
    assert report["rows_used"] == len(rows)
    np.testing.assert_allclose([means[name] for name in report["columns"]], np.mean(rows, axis=0))
    return report


def write_sheet(rows, cells=None, merged=(), name="in.xlsx"):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for address, value in (cells or {}).items():
        book.active[address] = value
    for area in merged:
        book.active.merge_cells(area)
    book.save(name)
    return name


@pytest.mark.parametrize("options", ["", "--decimal ,"])
def test_a_stored_number_is_not_parsed_as_text(options):
    write_sheet([["x", "y"], *X], {"A3": "1,5", "A4": "2,25"})
    assert_reads_as(f"in.xlsx {options} -o out.csv")
    assert_reads_as("out.csv")


@pytest.mark.parametrize(
    ("titles", "cells", "options"),
    [
        ([[], [], ["Sales"]], {}, "--skip 3"),
        ([["Sales\nby town"]], {}, ""),
        ([["Sales\nby town"]], {}, "--skip 1"),
        ([["Sales"], ["by town"]], {}, ""),
        ([], {"D3": "check this"}, ""),
        ([["Sales"]], {"C3": "check this"}, ""),
        ([], {"XFD3": "check this"}, ""),
        ([], {"Z1048576": " "}, ""),
        ([[], ["Sales"]], {"XFD1048576": " "}, "--skip 2"),
    ],
)
def test_sheet_geometry_does_not_change_the_table(titles, cells, options):
    write_sheet([*titles, ["x", "y"], *X], cells)
    start = time.process_time()
    report = assert_reads_as(f"in.xlsx {options}")
    assert time.process_time() - start < 1
    assert (report["columns"], report["rows"]) == (["x", "y"], 6)


@pytest.mark.parametrize("cells", [{}, {"XFD1048576": " "}])
def test_a_merged_number_fills_its_rows_and_a_merged_title_stays_a_title(cells):
    write_sheet([["Sales"], ["x", "y"], *X], cells, merged=["A1:B1", "B3:B5"])
    assert_reads_as("in.xlsx", [[x, 7] for x, _ in X[:3]] + X[3:])


@pytest.mark.parametrize("cells", [{}, {"XFD1048576": " "}])
def test_a_sheet_error_is_missing_and_stays_in_the_output(cells):
    write_sheet([["x", "y"], *X, ["#DIV/0!", 5]], cells)
    assert_reads_as("in.xlsx --drop-incomplete -o out.csv")
    assert Path("out.csv").read_text().splitlines()[-1] == "#DIV/0!,5,"


def test_a_workbook_is_identified_by_its_content():
    assert_reads_as(write_sheet([["x", "y"], *X], name="in.xls"))


def test_a_percentage_that_a_sheet_stores_as_a_fraction_is_an_error():
    write_file("x,rate\n" + "".join(f"{x},{y}%\n" for x, y in X))
    run_command("fit in.csv -k 2 --model model.json -o out.parquet")
    write_sheet([["x", "rate"], *([x, y / 100] for x, y in X)])
    assert "column 'rate' has no unit here" in run_command("predict in.xlsx --model model.json", status=1)
    run_command("predict out.parquet --model model.json -o again.parquet")
    labels = pd.read_parquet("again.parquet")
    assert labels["cluster"].tolist() == labels["cluster_2"].tolist()


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.set_axis(pd.Index([7, 900, 52, 8, 3, 66], name="town")),
        FRAME.set_axis([0.5, 900.5, 52.5, 8.5, 3.5, 66.5]),
        FRAME.assign(wait=pd.to_timedelta([7, 900, 52, 8, 3, 66], "s")),
        FRAME.assign(month=pd.period_range("2020-01", periods=6, freq="M")),
        FRAME.assign(tags=[["1", "2"]] * 6),
    ],
    ids=["named index", "float index", "timedelta", "period", "list of numeric strings"],
)
def test_the_parquet_schema_decides_what_is_a_number(frame):
    frame.to_parquet("in.parquet")
    assert assert_reads_as("in.parquet -o out.parquet")["columns"] == ["x", "y"]
    pd.testing.assert_frame_equal(
        pd.read_parquet("out.parquet").drop(columns="cluster"), pd.read_parquet("in.parquet")
    )


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "D"])
def test_periods_are_written_as_pandas_prints_them(frequency):
    periods = pd.period_range("1969-11", periods=6, freq=frequency)
    FRAME.assign(period=periods).to_parquet("in.parquet")
    run_command("fit in.parquet -k 2 -o out.csv")
    assert pd.read_csv("out.csv", dtype=str)["period"].tolist() == periods.astype(str).tolist()


def test_vectors_after_many_nulls_are_found():
    pq.write_table(pa.table({"size": np.arange(206) % 7, "v": [None] * 200 + X}), "in.parquet")
    assert assert_reads_as("in.parquet")["columns"] == ["v[0]", "v[1]"]


@pytest.mark.parametrize(("unit", "value"), [("ns", 1_600_000_000_123_456_789), ("us", 10**17 + 1)])
def test_int96_timestamps_keep_their_precision_and_range(unit, value):
    table = pa.table({"x": [1.5], "time": pa.array([value], pa.timestamp(unit))})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    run_command("fit in.parquet -k 1 -o out.parquet")
    assert pq.read_table("out.parquet")["time"].equals(table["time"])


def test_nested_and_binary_values_are_written_as_text():
    columns = {
        "x": [1.5, 2.0],
        "record": [{"a": [1, None], "b": "c"}, None],
        "pairs": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        "bytes": [b"a\xff", None],
        "wait": pa.array([5, None], pa.duration("s")),
    }
    pq.write_table(pa.table(columns), "in.parquet")
    run_command("fit in.parquet -k 1 -o out.tsv")
    assert Path("out.tsv").read_text().splitlines()[1:] == [
        "1.5\t{a: [1, null], b: c}\t[{key: k, value: 1}]\ta\\xff\t5 s\t0",
        "2.0\t\t[]\t\t\t0",
    ]


def test_a_parquet_directory_is_read_in_order_with_its_partitions():
    for name, rows in {
        "site=a/part-2": slice(2),
        "site=a/part-10": slice(2, 4),
        "site=b/0": slice(4, 6),
    }.items():
        os.makedirs(Path("in", name).parent, exist_ok=True)
        FRAME[rows].to_parquet(f"in/{name}.parquet", index=False)
    write_file("", "in/_SUCCESS")
    assert_reads_as("in -c x,y -o out.parquet")
    assert pd.read_parquet("out.parquet").drop(columns="cluster").equals(FRAME.assign(site=list("aaaabb")))
    assert "would overwrite the input" in run_command("fit in -o in/site=b/0.parquet", status=1)


RECORDS = FRAME.to_dict("records")
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
ORDINARY_FILES = {
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"count": 6, "data": RECORDS}),
    "columns.json": FRAME.to_json(),
    "lines.json": JSON_LINES,
    "lines.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "lines.txt": JSON_LINES,
    "lines.ndjson.gz": gzip.compress(JSON_LINES.encode()),
    "nested.jsonl": "\n".join(json.dumps({"size": record}) for record in RECORDS),
    "mixed.jsonl": JSON_LINES.replace("1.5", '"1.5"'),
    "vectors.jsonl": "\n".join(json.dumps({"v": row}) for row in X),
    "word2vec.txt": "6 2\n" + "".join(f"{word} {x} {y} \n" for word, (x, y) in zip('a,"b;c', X, strict=True)),
    "padded.csv": "x, who, y\n" + "".join(f'{x},  "Doe, {x}\n""J""" , {y}\n' for x, y in X),
    "hive.txt": CSV.replace(",", "\x01"),
}


@pytest.mark.parametrize("name", ORDINARY_FILES)
def test_ordinary_files_are_read(name):
    assert_reads_as(write_file(ORDINARY_FILES[name], name))


@pytest.mark.parametrize("separator", ["\x01", "§", "^"])
def test_any_separator_can_be_given(separator):
    assert_reads_as(f"{write_file(CSV.replace(',', separator))} --separator {separator}")


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp500", "shift_jis", "mac_roman"]
)
def test_any_python_codec_can_be_given(encoding):
    assert_reads_as(f"{write_file(CSV, encoding=encoding)} --encoding {encoding}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSON_LINES + '{"x": 1,,}\n', "line 7"),
        (JSON_LINES + "5\n", "record 7"),
        ("[" * 10**6, "invalid JSON"),
    ],
    ids=["syntax", "scalar", "nesting"],
)
def test_invalid_json_is_located(content, message):
    assert message in run_command(f"fit {write_file(content, 'in.jsonl')}", status=1)


@pytest.mark.parametrize("text", [CSV, CSV.replace(",", ";").replace(".", ",")])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_output_with_distances_reads_back_as_the_input(text, suffix):
    run_command(f"fit {write_file(text)} -k 2 --distance -o out.{suffix}")
    assert assert_reads_as(f"out.{suffix}")["columns"] == ["x", "y"]
    assert suffix == "parquet" or ("." in Path(f"out.{suffix}").read_text()) == ("." in text)


def test_only_formulas_get_an_apostrophe():
    notes = ["-1.5%", "-$5", "+3", "=\n1+1", "\t=1", "-5+A1"]
    FRAME.assign(note=notes).to_csv("in.csv", index=False)
    run_command("fit in.csv -k 2 -c x,y -o out.csv")
    assert pd.read_csv("out.csv")["note"].tolist() == [*notes[:3], *(f"'{note}" for note in notes[3:])]


@pytest.mark.parametrize(("options", "status"), [("", 0), ("-c 3", 1), ("-c 4", 1), ("--describe 3", 0)])
def test_terminal_escapes_are_not_printed(options, status):
    escape = "\x1b]0;title\x07"
    pq.write_table(pa.table({"x": FRAME["x"], escape: FRAME["y"], "record": [{escape: 1}] * 6}), "in.parquet")
    assert "\x1b" not in run_command(f"fit in.parquet -k 2 {options}", status)


@pytest.mark.parametrize("magnitude", [1e-170, 1e160])
@pytest.mark.parametrize("arguments", ["in.csv", "in.csv -s", "in.npy -s"])
def test_scaling_neither_overflows_nor_underflows(magnitude, arguments):
    (FRAME * magnitude).to_csv("in.csv", index=False)
    np.save("in.npy", FRAME * magnitude)
    run_command(f"fit {arguments} -k 2 --centers centers.npy --model model.json")
    centers = np.sort(np.load("centers.npy"), axis=0) / magnitude
    np.testing.assert_allclose(centers, [np.mean(X[:3], axis=0), np.mean(X[3:], axis=0)], rtol=1e-6)


def test_all_columns_with_invalid_fields_are_named_with_the_option_that_resolves_them():
    write_file(CSV + "unlimited,5\n5,none left\n")
    message = run_command("fit in.csv -k 2", status=1)
    assert "row 7, column 'x' holds 'unlimited', row 8, column 'y' holds 'none left'" in message
    assert "--missing 'unlimited' --missing 'none left'" in message
    assert_reads_as("in.csv --missing unlimited --missing 'none left' --drop-incomplete")


@pytest.mark.parametrize("first", ["size,size", "x,y", "Horizontal,Vertical"])
def test_a_second_header_is_named_with_the_option_that_resolves_it(first):
    second = "x_position,y_position" if first[0] == "H" else "x,y"
    write_file(f"{first}\n{CSV.replace('x,y', second)}")
    message = run_command("fit in.csv -k 2", status=1)
    assert message.count("row 1, column") == 2
    assert "--skip" in message
    assert_reads_as("in.csv --skip 1")


def test_time_is_linear_in_the_width():
    def measure_seconds(width):
        np.savetxt("in.csv", np.random.default_rng(0).random((10, width)), "%.2f", ",")
        start = time.process_time()
        run_command("fit in.csv -k 2 -o out.csv")
        return time.process_time() - start

    assert measure_seconds(2000) < 25 * measure_seconds(200)
