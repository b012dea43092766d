"""Several inputs give the result of their concatenation, and one output each."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_runner import get_report, run_command, write_file

from nucleate._chunks import Chunks

GROUPS = np.arange(90) % 3
VECTORS = (np.random.default_rng(0).normal(size=(90, 8)) + 20 * np.eye(8)[GROUPS]).astype(np.float32)
FRAME = pd.DataFrame(VECTORS[:, :2].astype(float).round(2), columns=["x", "y"])
FRAME = FRAME.assign(name=[f"n{index}" for index in range(90)], plan=np.array(["a", "b", "c"])[GROUPS])
EMBEDDINGS = pa.table({"name": FRAME.name, "vector": list(VECTORS)})
PARTS = {"part-1": slice(0, 20), "part-2": slice(20, 55), "part-10": slice(55, 90)}
WRITERS = {
    "table.csv": lambda path, rows: FRAME[rows].to_csv(path, index=False),
    "table.jsonl": lambda path, rows: FRAME[rows].to_json(path, orient="records", lines=True),
    "table.parquet": lambda path, rows: FRAME[rows].to_parquet(path, index=False),
    "vectors.parquet": lambda path, rows: pq.write_table(EMBEDDINGS[rows], path),
    "vectors.npy": lambda path, rows: np.save(path, VECTORS[rows]),
}


def write_parts(name):
    """Writes all rows to `name`, and the same rows to three files in the directory "in"."""
    os.mkdir("in")
    WRITERS[name](name, slice(None))
    for stem, rows in PARTS.items():
        WRITERS[name](f"in/{stem}{Path(name).suffix}", rows)


def read_output(path):
    if path.endswith(".npy"):
        return pd.DataFrame({"cluster": np.load(path)})
    return pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("source", "options"), [("in", "-k 3"), ("'in/part-*'", "--max-k 4 --max-samples 40")]
)
def test_several_files_equal_their_concatenation(name, source, options):
    write_parts(name)
    suffix = Path(name).suffix.replace(".jsonl", ".csv")
    expected = get_report(f"fit {name} {options} -o all{suffix}")
    report = get_report(f"fit {source} {options} -o fitted --model model.json")
    assert (report["k"], report["rows_used"]) == (3, 90)
    assert report["inertia"] == pytest.approx(expected["inertia"], rel=1e-5)
    run_command(f"predict {source} --model model.json -o predicted")
    for directory in ("fitted", "predicted"):
        assert len(os.listdir(directory)) == len(PARTS)
        parts = [read_output(f"{directory}/{stem}{suffix}") for stem in PARTS]
        assert list(map(len, parts)) == [20, 35, 35]
        pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), read_output(f"all{suffix}"))


@pytest.mark.parametrize("name", ["vectors.parquet", "vectors.npy"])
def test_shards_of_vectors_are_not_concatenated(name, monkeypatch):
    write_parts(name)
    monkeypatch.setattr(Chunks, "__array__", lambda *_, **__: pytest.fail("The shards were concatenated."))
    report = get_report("fit in -k 3 --max-samples 30 -o out --distance --keep none")
    assert [cluster["rows"] for cluster in report["clusters"]] == [30, 30, 30]
    assert list(read_output(str(next(Path("out").iterdir())))) == ["cluster", "distance"]


@pytest.mark.parametrize("vector", [None, [np.nan] * 8])
def test_a_missing_vector_is_left_out_and_an_empty_shard_gets_an_output(vector):
    write_parts("vectors.parquet")
    pq.write_table(pa.table({"name": ["m"], "vector": [vector]}, EMBEDDINGS.schema), "in/part-11.parquet")
    pq.write_table(EMBEDDINGS[:0], "in/part-0.parquet")
    assert get_report("fit in -k 3 -o out")["rows_left_out"] == [91]
    assert pq.read_table("out/part-11.parquet")["cluster"].to_pylist() == [None]
    assert pq.read_table("out/part-0.parquet").shape == (0, 3)


def test_the_report_on_vectors_has_no_line_for_a_dimension():
    pq.write_table(EMBEDDINGS, "in.parquet")
    pq.write_table(EMBEDDINGS.append_column("plan", pa.array(FRAME.plan)), "plans.parquet")
    assert "vector[1]" not in run_command("fit in.parquet -k 3")
    text = run_command("fit plans.parquet -k 3 --describe plan")
    assert "plan: a" in text
    assert "vector[1]" not in text
    assert len(get_report("fit plans.parquet -k 3 --describe plan")["clusters"][0]["mean"]) == 8


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_keep_selects_the_output_columns(suffix):
    write_parts("table.csv")
    run_command(f"fit in -k 3 --keep name,y --distance -o out{suffix}")
    written = read_output(f"out{suffix}")
    assert list(written) == ["name", "y", "cluster", "distance"]
    assert written[["name", "y"]].equals(FRAME[["name", "y"]])


def test_each_file_may_reorder_its_columns_and_end_in_totals():
    write_file(FRAME[:45].to_csv(index=False) + f"{FRAME.x[:45].sum()},,Total,\n", "a.csv")
    FRAME[45:][["plan", "y", "x", "name"]].to_csv("b.csv", index=False)
    assert "Row 46 of a.csv is left out" in run_command("fit a.csv b.csv -k 3 -o out.csv")
    assert read_output("out.csv").dropna().x.tolist() == FRAME.x.tolist()


def test_partitions_keep_their_directories():
    FRAME.to_parquet("in", partition_cols=["plan"], index=False, basename_template="{i}.parquet")
    run_command("fit in -k 3 -o out")
    assert pd.read_parquet("out").groupby("plan").cluster.nunique().tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("in extra.csv", 1, "extra.csv differs from in/part-1.csv: only one of them has the columns z"),
        ("in text.csv", 1, "row 2 of text.csv, column 'x' holds 'oops'"),
        ("in a.parquet", 1, "a.parquet differs from in/part-1.csv: it is Parquet"),
        ("a.parquet b.parquet", 1, "in column 'x', but the files before it have double"),
        ("a.npy b.npy", 1, "b.npy differs from a.npy: it has 7 columns"),
        ("in part-1.csv", 2, "would both be written to out/part-1.csv"),
        ("in in/part-1.csv", 2, "among the inputs twice"),
        ("in -", 2, "must be the only FILE"),
        ("'absent/*'", 2, "matches no file"),
        ("in --keep absent", 1, "no columns are named 'absent'"),
        ("in --max-samples 2", 2, "--max-samples of at least 3"),
        ("in --max-samples 50 --balanced", 2, "cannot be combined with size limits"),
        ("'in/*' -o in", 1, "would overwrite the input in/part-1.csv"),
        ("in -o in/labels", 1, "would overwrite the input in"),
    ],
)
def test_an_error_names_its_cause_and_writes_nothing(arguments, status, message):
    write_parts("table.csv")
    FRAME.to_csv("part-1.csv", index=False)
    FRAME.assign(z=1).to_csv("extra.csv", index=False)
    write_file("x,y,name,plan\n1,2,p,a\noops,3,q,b\n4,5,r,c\n", "text.csv")
    FRAME.to_parquet("a.parquet")
    FRAME.assign(x="text").to_parquet("b.parquet")
    np.save("a.npy", VECTORS)
    np.save("b.npy", VECTORS[:, 1:])
    before = set(Path().rglob("*"))
    assert message in run_command(f"fit -k 3 -o out {arguments}", status).replace(os.sep, "/")
    assert set(Path().rglob("*")) == before
