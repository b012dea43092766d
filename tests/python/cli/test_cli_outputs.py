"""The command's refits, distances, JSON, pipes and Parquet output, and what it imports."""

import csv
import datetime
import io
import json
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_runner import NUMBERS_ONLY, build_argv, get_report, invoke_command

from nucleate.cli import main
from nucleate.cli.commands import cli

CLEAN = "side,x,y\nl,0.5,1\nl,1.5,3\nl,1,2\nl,1,2\nr,20.5,11\nr,21.5,13\nr,21,12\n"
CORNERS = np.array([[0, 0], [30, 0], [0, 3000]])


@pytest.fixture(autouse=True)
def _write_clean_file(_enter_empty_directory):
    Path("in.csv").write_text(CLEAN)


def save_blobs(name, sizes, shift=0):
    labels = np.repeat(range(3), sizes)
    X = CORNERS[labels] + shift + np.random.default_rng(0).normal(size=(len(labels), 2))
    pd.DataFrame(X, columns=["x", "y"]).to_csv(name, index=False)
    return X, labels


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ("--scale none", ""),
        ("-s", ""),
        ("-s", "-s -k 3 -c y,x"),
        ("--scale none", "--size-min 5"),
        ("--scale none", "--size-max 90"),
    ],
)
def test_a_refit_keeps_the_numbers_though_the_sizes_change(first, again):
    save_blobs("old.csv", [60, 40, 20])
    X, labels = save_blobs("new.csv", [10, 30, 70], shift=2)
    pd.read_csv("new.csv").assign(other=X[:, 0] * 1e6)[["other", "y", "x"]].to_csv("new.csv", index=False)
    invoke_command(f"fit old.csv -k 3 {first} --model old.json")
    report = get_report(
        f"fit new.csv --init old.json {again} -o labels.npy --centers centers.npy --model new.json"
    )
    assert np.load("labels.npy").tolist() == labels.tolist()
    np.testing.assert_allclose(np.load("centers.npy"), [X[labels == j].mean(axis=0) for j in range(3)])
    assert (report["rows_moved"], report["warnings"]) == (0, [])
    old, new = (json.loads(Path(name).read_text()) for name in ("old.json", "new.json"))
    assert (new["columns"], new["encoder"]) == (old["columns"], old["encoder"])


def test_a_refit_counts_the_rows_that_move():
    np.save("old.npy", [0.0, 0, 10])
    np.save("new.npy", [4.0, 6, 100, 101])
    invoke_command("fit old.npy -k 2 --model model.json")
    assert "another cluster: 1 of 4" in invoke_command("fit new.npy --init model.json -o labels.npy").stdout
    assert np.load("labels.npy").tolist() == [0, 0, 1, 1]


def test_a_refit_warns_of_an_empty_cluster_and_of_omitted_limits():
    save_blobs("old.csv", [60, 40, 20])
    save_blobs("new.csv", [30, 0, 30])
    invoke_command("fit old.csv -k 3 --size-min 5 --model model.json")
    lost, limits = get_report("fit new.csv --init model.json")["warnings"]
    assert lost.endswith("other groups: 1.")
    assert "size limits" in limits


def test_a_refit_takes_the_models_metric():
    invoke_command("fit in.csv -k 2 --metric cosine --model model.json")
    assert get_report("fit in.csv --init model.json")["metric"] == "cosine"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("in.csv -k 3", 2, "has 2 clusters, so leave out -k 3"),
        ("in.csv -k auto", 2, "leave out -k auto"),
        ("in.csv -s", 2, "not standardized"),
        ("in.csv --metric cosine", 2, "is euclidean"),
        ("in.csv --effort thorough", 2, "--effort has no effect with --init"),
        ("in.csv -c x", 2, "uses the columns x, y, and --columns names others"),
        ("in.csv -x y", 2, "'y', so --exclude cannot"),
        ("in.csv --weights y", 2, "'y', so --weights cannot"),
        ("in.csv --model model.json", 1, "overwrite the input model.json"),
        ("other.csv", 1, "uses the columns x, y, but no columns are named 'y'"),
    ],
)
def test_a_refit_that_contradicts_its_model_is_rejected(arguments, status, message):
    invoke_command(f"fit in.csv -k 2 {NUMBERS_ONLY} --model model.json")
    Path("other.csv").write_text(CLEAN.replace("y", "z"))
    assert message in invoke_command(f"fit {arguments} --init model.json", status).stderr


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "options", ["--scale none", "-s", "--scale none --metric cosine", "--scale none --balanced"]
)
def test_distances_are_to_each_rows_own_center(options, suffix):
    X = np.random.default_rng(0).lognormal(size=(90, 2))
    X[5, 0] = np.nan
    pd.DataFrame(X, columns=["x", "Distance"]).to_csv("in.csv", index=False)
    invoke_command(
        f"fit in.csv -k 3 {options} --drop-incomplete --model model.json --distance -o fit.{suffix}"
    )
    invoke_command(f"predict in.csv --model model.json --distance -o predict.{suffix}")
    centers, X = np.array(json.loads(Path("model.json").read_text())["centers"]), np.delete(X, 5, axis=0)
    if options == "-s":
        X = (X - X.mean(axis=0)) / X.std(axis=0)
    if "cosine" in options:
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    for name in ("fit", "predict"):
        rows = getattr(pd, f"read_{suffix}")(f"{name}.{suffix}")
        assert list(rows) == ["x", "Distance", "cluster", "distance_2"]
        assert rows.iloc[5, 2:].isna().all()
        rows = rows.drop(5)
        expected = np.linalg.norm(X - centers[rows["cluster"].astype(int)], axis=1)
        np.testing.assert_allclose(rows["distance_2"], expected, atol=1e-7)


@pytest.mark.parametrize("options", ["--distance", "--distance -o labels.npy", "--centers -", "--model -"])
def test_outputs_without_a_destination_are_rejected(options):
    assert "--output" in invoke_command(f"fit in.csv -k 2 {options}", status=2).stderr
    assert os.listdir() == ["in.csv"]


def test_the_json_report_holds_the_results():
    Path("in.csv").write_text(CLEAN + "r,NA,1\n")
    report = get_report(f"fit in.csv -k 2 {NUMBERS_ONLY} --model model.json")
    assert (report["columns"], report["columns_left_out"]) == (["x", "y"], {"side": "text"})
    assert (report["rows"], report["rows_used"], report["rows_left_out"]) == (8, 7, [8])
    assert (report["k"], report["inertia"], report["files"]) == (2, 5, {"model": "model.json"})
    assert report["clusters"][1] | {"summary": ""} == {
        "cluster": 1,
        "rows": 3,
        "weight": 3,
        "share": 3 / 7,
        "summary": "",
        "center": {"x": 21, "y": 12},
        "mean": {"x": 21, "y": 12},
        "commonest": {"side": {"r": 1}},
    }
    assert get_report("predict in.csv --model model.json")["clusters"][1]["mean"] == {"x": 21, "y": 12}
    Path("in.csv").write_text("x,y\n20,12\n")
    empty, full = get_report("predict in.csv --model model.json")["clusters"]
    assert (empty["rows"], empty["mean"], full["rows"], full["mean"]) == (0, {}, 1, {"x": 20, "y": 12})


@pytest.mark.parametrize("criterion", ["silhouette", "elbow", "bic", "xmeans", "gap"])
def test_auto_reports_the_absence_of_clusters(criterion):
    np.save("in.npy", np.random.default_rng(0).random((300, 3)))
    command = f"fit in.npy --min-k 1 --max-k 6 --criterion {criterion}"
    report = get_report(command)
    assert (report["k"], report["has_clusters"]) == (1, False)
    printed = invoke_command(command).stdout
    assert "Warning: No clusters were found" in printed
    assert "-k N divides the rows" in printed
    X = np.random.default_rng(0).normal(size=(300, 3)) + 20 * np.eye(3).repeat(100, axis=0)
    np.save("in.npy", X)
    report = get_report(command)
    assert (report["k"], report["has_clusters"]) == (3, True)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_the_command_is_a_filter(separator):
    text = CLEAN.replace(",", separator).replace("r", "=é")
    fitted = invoke_command(f"fit - -k 2 {NUMBERS_ONLY} -o - --model model.json", stdin=text.encode())
    predicted = invoke_command("predict - --model model.json -o - --json", stdin=text.encode())
    assert fitted.stdout_bytes == predicted.stdout_bytes
    rows = list(csv.reader(io.StringIO(fitted.stdout_bytes.decode()), delimiter=separator))
    assert (rows[0], rows[-1], len(rows)) == (["side", "x", "y", "cluster"], ["'=é", "21", "12", "1"], 8)
    assert fitted.stderr.endswith("Inertia: 5\nWrote model.json\n")
    assert json.loads(predicted.stderr)["inertia"] == 5


@pytest.mark.parametrize("options", ["-o -", "-o out.csv", "--json"])
def test_a_closed_pipe_exits_quietly_and_files_are_written(options):
    reader, writer = os.pipe()
    os.close(reader)
    command = build_argv(f"fit in.csv -k 2 --model model.json {options}")
    process = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert process.returncode == 0
    assert process.stderr.endswith("Wrote model.json\n") if options == "-o -" else not process.stderr
    assert len(json.loads(Path("model.json").read_text())["centers"]) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only there is /dev/stdin a link to the file")
def test_a_file_on_standard_input_is_not_overwritten():
    with open("in.csv") as file:
        process = subprocess.run(
            build_argv("fit - -k 2 --centers in.csv"), stdin=file, capture_output=True, text=True
        )
    assert "would overwrite the input" in process.stderr
    assert Path("in.csv").read_text() == CLEAN


def test_arguments_are_not_expanded_on_windows(monkeypatch):
    received = {}
    monkeypatch.setattr(cli, "main", lambda **options: received.update(options))
    main()
    assert received["windows_expand_args"] is False


WIDE = pa.array([Decimal("1" * 45 + ".12345"), None, Decimal(1)], pa.decimal256(50, 5))


def test_parquet_round_trips():
    columns = {
        "a": [1.5, 2.5, 90],
        "A": [3, 5, 70],
        "": ["=x", None, ""],
        'x"; --': pa.array([1, 1001, None], pa.timestamp("ns", "Europe/Paris")),
        "wide": WIDE,
        "record": [{"b": 1, "B": 2}] * 3,
        "wait": [datetime.timedelta(seconds=1)] * 3,
        "kind": pa.array(["u", "v", "u"]).dictionary_encode(),
        "cluster": pa.array([2**64 - 1, 0, 1], pa.uint64()),
    }
    pq.write_table(pa.table(columns, metadata={"made by": "a test"}), "in.parquet", row_group_size=2)
    invoke_command("fit in.parquet -k 2 -c 1,2 -o out.parquet")
    written = pq.read_table("out.parquet")
    assert written.drop_columns("cluster_2").equals(pq.read_table("in.parquet"), check_metadata=True)
    assert written["cluster_2"].to_pylist() == [0, 0, 1]


def test_a_pandas_index_round_trips_through_parquet():
    frame = pd.read_csv("in.csv").set_index("side")
    frame.to_parquet("in.parquet")
    invoke_command("fit in.parquet -k 2 -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").drop(columns="cluster"), frame)


def test_names_that_differ_in_case_are_preserved_between_text_and_parquet():
    Path("in.csv").write_text('x,X,,x,"a""; --"\n1.5,2,p,3,q\n2.5,4,p,5,q\n')
    invoke_command("fit in.csv -k 1 -o out.parquet")
    names = pq.read_schema("out.parquet").names
    assert names == ["x", "X", "column3", "x_3", 'a"; --', "cluster"]
    assert next(csv.reader(io.StringIO(invoke_command("fit out.parquet -k 1 -o -").stdout))) == [
        *names,
        "cluster_2",
    ]


def test_wide_decimals_are_not_rounded_into_text():
    pq.write_table(pa.table({"x": [1.5, 2.5, 90], "wide": WIDE}), "in.parquet")
    invoke_command("fit in.parquet -k 2 -c x -o out.csv")
    assert Path("out.csv").read_text().splitlines()[1] == f"1.5,{WIDE[0]},0"


def test_the_command_does_not_import_sklearn_scipy_or_matplotlib():
    Path("equal.csv").write_text("x\n5\n5\n5\n")
    commands = [
        "fit in.csv -o out.csv --distance --centers centers.csv --json",
        "fit in.csv -k 2 --balanced -s --model model.json -o out.parquet",
        "fit out.parquet --init model.json -o again.parquet",
        "fit equal.csv -k 2 --progress",
        "predict in.csv --model model.json -o -",
    ]
    script = f"""if True:
        import sys
        from nucleate.cli.commands import cli
        for command in {commands}:
            cli(command.split(), standalone_mode=False)
        print("imported:", *sorted({{"sklearn", "scipy", "matplotlib"}} & set(sys.modules)))"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines()[-1] == "imported:"


@pytest.mark.parametrize("missing_count", [0, 1])
def test_a_long_table_keeps_its_order_and_numbers_in_parquet(missing_count):
    labels = np.arange(140_000) % 3 // 2  # several blocks and row groups
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (len(labels), 2)) + 99.5 * labels[:, None])
    frame = frame.set_axis(["x", "y"], axis=1).assign(side=np.array(["l", "r"])[labels])
    frame.iloc[:missing_count, 0] = np.nan
    frame.to_csv("in.csv", index=False)
    invoke_command("fit in.csv -k 2 -o out.parquet")
    written = pd.read_parquet("out.parquet")
    np.testing.assert_array_equal(written.pop("cluster")[missing_count:], labels[missing_count:])
    pd.testing.assert_frame_equal(written, frame)
