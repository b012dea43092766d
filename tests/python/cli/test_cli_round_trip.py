"""Random tables in random dialects and formats read back equal, and the output keeps every field."""

import csv
import gzip
import io
import json
import random
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_runner import run_command, write_file

from nucleate.cli.readers import source

TEXT_PIECES = ["a", "Zoë", "名", " ", ",", ";", "|", "\t", '"', '""', "'", "\n", "#", "\\", "=", "%", "(x)"]
NUMBER_FORMATS = ["{}", "{:,}", "${:,.2f}", "{}%", " {} ", "{:.7e}"]


def generate_columns(rng):
    """Numeric columns, named `n...`, with missing values after the first row, and text columns."""
    row_count = rng.randint(8, 40)
    columns = {}
    for index in range(rng.randint(2, 4)):
        values = [rng.randint(-(10**4), 10**4) + rng.choice([0.25, 0.5]) for _ in range(row_count)]
        columns[f"n{index}"] = [
            None if row and index and rng.random() < 0.1 else x for row, x in enumerate(values)
        ]
    for index in range(rng.randint(0, 3)):
        texts = ("".join(rng.choices(TEXT_PIECES, k=rng.randint(0, 4))) for _ in range(row_count))
        columns[f"text {index}"] = [f"t{text}t" if text else None for text in texts]
    return dict(rng.sample(list(columns.items()), len(columns)))


def write_delimited(columns, rng):
    """Returns the file's name, and its fields."""
    separator = rng.choice(",;\t|\x01")
    marks = str.maketrans(".,", rng.choice([".,", ",."]))
    missing = rng.choice(["", "NA", "?"])

    def format_column(name):
        if name.startswith("text"):
            return [text or "" for text in columns[name]]
        number_format = rng.choice(NUMBER_FORMATS)
        return [missing if x is None else number_format.format(x).translate(marks) for x in columns[name]]

    rows = [list(row) for row in zip(*map(format_column, columns), strict=True)]
    newline = rng.choice(["\n", "\r\n", "\r"])
    text = io.StringIO(newline="")
    text.write(rng.choice(["", f"A title{newline}{newline}"]))
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=separator, lineterminator=newline, quoting=quoting).writerows([columns, *rows])
    content = text.getvalue().removesuffix(rng.choice(["", newline]))
    content = content.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    return write_file(gzip.compress(content), "in.csv.gz") if rng.random() < 0.2 else write_file(
        content
    ), rows


def write_typed(columns, rng):
    """Returns the file's name, and its values as text."""
    name = "in." + rng.choice(["parquet", "json", "jsonl", "xlsx"])
    rows = list(zip(*columns.values(), strict=True))
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    if name == "in.parquet":
        pq.write_table(pa.table(columns), name, row_group_size=rng.randint(3, 50))
    elif name == "in.xlsx":
        book = openpyxl.Workbook()
        for row in [*rng.choice([[], [["A title"], []]]), list(columns), *rows]:
            book.active.append(row)
        book.save(name)
    else:
        write_file(json.dumps(records) if name == "in.json" else "\n".join(map(json.dumps, records)), name)
    return name, [["" if value is None else str(value) for value in row] for row in rows]


@pytest.mark.parametrize("seed", range(60))
def test_a_random_table_round_trips(seed, monkeypatch):
    rng = random.Random(seed)
    # Small chunks put block boundaries inside quoted fields, line ends and multi-byte characters.
    monkeypatch.setattr(source, "_CHUNK_BYTES", rng.choice([37, 200, 1 << 20]))
    columns = generate_columns(rng)
    name, rows = rng.choice([write_delimited, write_delimited, write_typed])(columns, rng)
    numeric = [column for column in columns if column.startswith("n")]
    command = f"fit {name} -k 2 -c {','.join(numeric)}"

    run_command(f"{command} -o out.parquet")
    assert pq.read_table("out.parquet").drop_columns("cluster").to_pydict() == columns
    run_command(f"{command} -o out.tsv")
    with Path("out.tsv").open(encoding="utf-8", newline="") as file:
        assert [row[:-1] for row in csv.reader(file, delimiter="\t")] == [list(columns), *rows]
    run_command(f"fit out.tsv -k 2 -c {','.join(numeric)} -o labels.npy")
    labels = pq.read_table("out.parquet")["cluster"].fill_null(-1)
    np.testing.assert_array_equal(np.load("labels.npy"), labels)
