"""The labeled rows that the command writes, and the checks of its output paths."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_runner import run_command, write_file
from example_table import BODY, CENTERS, CLEAN, EUROPEAN, POINTS, fit_centers, read_rows

from nucleate.cli import writers

pytestmark = pytest.mark.usefixtures("clean_file")


def test_labeled_rows_keep_every_row_and_field():
    text = 'Cluster,x,X,,"it\'s ""q"""\n007,0.50,1,,"a,\nb"\nk,NA,1,, s \n,,,,\nm,1.0,1,,é\nn,2e1,1,,\n'
    write_file(text)
    run_command("fit in.csv -k 2 --drop-incomplete -o out.csv")
    rows = read_rows("out.csv")
    assert [row[:-1] for row in rows] == read_rows("in.csv")
    first_label, last_label = rows[1][-1], rows[5][-1]
    assert {first_label, last_label} == {"0", "1"}
    assert [row[-1] for row in rows] == ["cluster_2", first_label, "", "", first_label, last_label]


@pytest.mark.parametrize(
    ("text", "name", "separator"), [(EUROPEAN, "o.csv", ";"), (CLEAN, "o.TSV", "\t"), (BODY, "o.csv", ",")]
)
def test_text_output_follows_the_input_and_the_extension(text, name, separator):
    write_file(text)
    run_command(f"fit in.csv -k 2 -o {name}")
    assert [row[:-1] for row in read_rows(name, separator)] == [
        re.split(";" if ";" in text else ",", line) for line in text.split()
    ]


def test_formulas_are_written_as_text():
    fields = ["=1+1", "+A1", "-x", "@y", "-1.5", "-", "a=b"]
    write_file("note,=x\n" + "".join(f"{field},-{i}\n" for i, field in enumerate(fields)))
    run_command("fit in.csv -k 2 -o out.csv --centers centers.csv")
    assert [row[0] for row in read_rows("out.csv")[1:]] == ["'=1+1", "'+A1", "'-x", "'@y", "-1.5", "-", "a=b"]
    assert read_rows("out.csv")[2][1] == "-1"
    assert read_rows("centers.csv")[0] == ["cluster", "'=x"]
    run_command("fit in.csv -k 2 -o out.csv --verbatim")
    assert [row[0] for row in read_rows("out.csv")[1:]] == fields


def test_parquet_keeps_its_types_and_names():
    x, y = pa.array(POINTS[:, 0]).cast(pa.decimal128(4, 1)), POINTS[:, 1].astype(np.int32)
    table = pa.table({"x\"'": x, "y": y, "list": y[:, None].tolist()})
    os.mkdir("year=2024")
    pq.write_table(table, "year=2024/in.parquet")
    assert fit_centers("year=2024/in.parquet -o out.parquet") == CENTERS
    written = pq.read_table("out.parquet")
    assert written.column_names == ["x\"'", "y", "list", "cluster"]
    assert written.drop_columns("cluster").equals(table)
    assert "of type list" in run_command("fit out.parquet -c list", status=1)


def test_text_becomes_parquet_with_numbers_and_null_labels():
    write_file(EUROPEAN + "g;NA;1\n")
    run_command("fit in.csv -k 1 --drop-incomplete -o out.parquet")
    rows = [tuple(row.values()) for row in pq.read_table("out.parquet").to_pylist()]
    assert (rows[0], rows[-1]) == (("a", 0.5, 1, 0), ("g", None, 1, None))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit in.csv -o sub/../in.csv", "overwrite the input"),
        ("fit in.csv --model soft.csv", "overwrite the input"),
        ("fit soft.csv --centers hard.csv", "overwrite the input"),
        ("fit in.csv -o a.csv --centers ./a.csv", "overwrite the file for --output"),
        ("fit in.csv -o nowhere/a.csv", "cannot write --output"),
        ("predict in.csv --model model.csv -o model.csv", "overwrite the input model.csv"),
    ],
)
def test_output_paths_are_checked_before_any_work(command, message):
    os.mkdir("sub")
    os.symlink("in.csv", "soft.csv")
    os.link("in.csv", "hard.csv")
    write_file("{}", "model.csv")
    (only_line,) = run_command(command, status=1).splitlines()
    assert message in only_line
    assert Path("in.csv").read_text() == CLEAN


def test_a_failed_write_leaves_every_output_as_it_was(monkeypatch):
    def fail_write(_result, _options, file, _suffix):
        file.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(writers, "write_centers", fail_write)
    write_file("old", "out.csv")
    assert "disk full" in run_command("fit in.csv -k 2 -o out.csv --centers centers.csv", status=1)
    assert sorted(os.listdir()) == ["in.csv", "out.csv"]
    assert Path("out.csv").read_text() == "old"
