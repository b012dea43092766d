"""Limits, failed writes, signals and unusual paths."""

import gzip
import os
import signal
import subprocess
import sys
import time
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command_runner import build_argv, get_report, run_command, write_file

from interpreter import linux_only
from nucleate.cli.readers import source

CSV = "x,y\n0.5,1\n1.5,3\n20.5,11\n21.5,13\n"


@linux_only
@pytest.mark.parametrize(
    "output",
    [
        *(f"{option} out.{suffix}" for option in ("-o", "--centers") for suffix in ("npy", "csv", "parquet")),
        "--model out.json",
        "--plot out.png",
    ],
)
def test_a_write_that_fails_at_its_last_byte_keeps_the_old_file(output):
    import resource

    command = f"fit {write_file(CSV)} -k 2 {output}"
    path = Path(output.split()[1])
    run_command(command)
    size = path.stat().st_size
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, limits[1]))
    try:
        message = run_command(command, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message.endswith(f"to {path}: File too large.\n")
    assert path.read_text() == "old"
    assert sorted(os.listdir()) == ["in.csv", path.name]


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl", "in.csv.gz"])
def test_a_long_row_is_rejected_before_it_is_read_whole(name):
    with (gzip.open if name.endswith(".gz") else open)(name, "wb") as file:
        file.writelines([b"x,y\n", *[b"1" * 10**7] * 10])
    tracemalloc.start()
    message = run_command(f"fit {name}", status=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert message == "Error: line 2 is longer than the limit of 16 MB.\n"
    assert peak_bytes < 4 * source.MAX_ROW_BYTES


def test_too_many_columns_are_rejected():
    write_file(("1," * source.MAX_COLUMN_COUNT + "1,1\n") * 3)
    np.save("in.npy", np.zeros((2, source.MAX_COLUMN_COUNT + 1), np.int8))
    for name in ("in.csv", "in.npy"):
        assert "over 200,000 columns" in run_command(f"fit {name}", status=1)


def test_an_input_that_unpacks_past_the_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(source, "_MAX_UNPACKED_BYTES", 10**6)
    content = b"1,2\n" * 4_000_000
    write_file(gzip.compress(content), "in.csv.gz")
    with zipfile.ZipFile("in.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", content)
    for name in ("in.csv.gz", "in.xlsx"):
        assert "unpacks to over 1 MB and over 500 times its size" in run_command(f"fit {name}", status=1)


@linux_only
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 128 + signal.SIGTERM)])
def test_a_signal_during_a_write_stops_it_and_removes_the_temporary_file(number, status):
    np.save("in.npy", np.random.default_rng(0).random((500_000, 8), np.float32))
    write_file("old", "out.csv")
    with subprocess.Popen(
        build_argv("fit in.npy -k 1 -o out.csv"),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(path.stat().st_size for path in Path().glob(".nucleate-*")):
            time.sleep(0.005)
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == status
    assert sorted(os.listdir()) == ["in.npy", "out.csv"]
    assert Path("out.csv").read_text() == "old"


@linux_only
@pytest.mark.parametrize("name", ["a\\b[1].csv", "./-", "a\\b[1].parquet", os.fsdecode(b"\xff/in.parquet")])
def test_a_path_names_exactly_that_file(name):
    os.mkdir("a")
    os.mkdir(os.fsdecode(b"\xff"))
    write_file("not the file", f"a/b[1]{Path(name).suffix}")
    if name.endswith(".parquet"):
        run_command(f"fit {write_file(CSV)} -k 2 -o '{name}'")
    else:
        write_file(CSV, name)
    assert get_report(f"fit '{name}' -k 2")["rows_used"] == 4


@linux_only
@pytest.mark.parametrize("option", ["--json", "-o -"])
def test_a_full_standard_output_is_a_one_line_error(option):
    with open("/dev/full", "w") as device:
        process = subprocess.run(
            build_argv(f"fit {write_file(CSV)} -k 2 {option}"),
            stdout=device,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert process.returncode == 1
    assert process.stderr.endswith("Error: cannot write to standard output: No space left on device.\n")
    assert "Traceback" not in process.stderr


def test_the_command_does_not_import_pandas():
    argv = [sys.executable, "-X", "importtime", *build_argv(f"fit {write_file(CSV)} -o out.parquet")[1:]]
    assert "pandas.core" not in subprocess.run(argv, capture_output=True, text=True, check=True).stderr
