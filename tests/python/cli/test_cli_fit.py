"""The report, cluster numbering, scaling and options of `nucleate fit`."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from command_runner import run_command, write_file
from example_table import CENTERS, CLEAN, POINTS, fit_centers

import nucleate
from nucleate.cli.commands import cli

pytestmark = pytest.mark.usefixtures("clean_file")


def test_the_summary_describes_rows_and_clusters():
    write_file(CLEAN + "g,NA,1\n")
    output = run_command("fit in.csv -k 2 --scale none --drop-incomplete")
    assert "Rows used: 6 of 7\nRows left out for missing values: 7\nValues missing in: x (1)" in output
    lines = [line.split() for line in output.splitlines()]
    assert sorted(" ".join(line[1:]) for line in lines if "50.0%" in line) == [
        "3 50.0% high x, high y",
        "3 50.0% low x, low y",
    ]
    (x,) = [[float(field) for field in line[1:]] for line in lines if line[:1] == ["x"]]
    assert (x[0], sorted(x[1:])) == (11, [1, 21])
    assert "Inertia: 5\n" in output


def test_the_default_seed_is_zero():
    X = np.random.default_rng(1).random((200, 2))
    np.save("in.npy", X)
    run_command("fit in.npy -k 9 -o labels.npy")
    expected = nucleate.KMeans(9, random_state=0).fit(X).labels_
    assert len(set(zip(np.load("labels.npy"), expected, strict=True))) == 9


@pytest.mark.parametrize("options", ["-k 7", "-k 7 -s", "-k 7 --metric cosine", "--max-k 7 --criterion bic"])
def test_clusters_are_numbered_by_size_and_predict_agrees(options):
    # Small integers give ties, and rows of zeros.
    np.save("in.npy", np.random.default_rng(2).integers(0, 4, (300, 3)))
    run_command(f"fit in.npy {options} -o fitted.npy --model model.json")
    run_command("predict in.npy --model model.json -o predicted.npy")
    sizes = np.bincount(np.load("fitted.npy")).tolist()
    assert sizes == sorted(sizes, reverse=True)
    np.testing.assert_array_equal(np.load("fitted.npy"), np.load("predicted.npy"))


def test_every_column_is_described_in_the_files_units_with_the_text_beside_it():
    names = [f"a_rather_long_name_{j}" for j in range(12)]
    rows = [
        f"row {i},{'NA' if i == 0 else 'north' if i < 6 else 'south'}" + f",{100 + 800 * (i >= 6)}" * 12
        for i in range(10)
    ]
    write_file("\n".join([",".join(["who", "side", *names]), *rows]))
    lines = {
        line.split()[0]: line.split()[1:]
        for line in run_command("fit in.csv -k 2 -s --categorical none").splitlines()
        if line
    }
    assert all(lines[name] == ["420", "100", "900"] for name in names)
    assert lines["side:"] == ["south", "44%", "0%", "100%"]
    assert "who" not in lines


def test_empty_clusters_produce_a_warning():
    write_file("x,y\n1,1\n1,1\n1,1\n")
    assert "\nWarning: Number of distinct clusters (1) found" in run_command("fit in.csv -k 2")


def test_auto_selects_k_and_plots_the_scores():
    write_file(CLEAN.replace("name,x,y", r"name,$\oops$,y"))
    assert "Chose k = 2 from 2 to 5 by silhouette" in run_command("fit in.csv -k auto --plot plot.svg")
    svg = Path("plot.svg").read_text(encoding="utf-8")
    assert "best k = 2" in svg
    assert r"$\oops$" in svg


def test_progress_is_written_to_standard_error():
    quiet, verbose = (CliRunner().invoke(cli, f"fit in.csv -k 2 {flag}") for flag in ("", "--progress"))
    assert (quiet.stderr, verbose.stdout) == ("", quiet.stdout)
    assert verbose.stderr


@pytest.mark.parametrize("options", ["-k 0", "-k two", "-k 2 --max-k 5", "--effort fast", "-o out.xlsx"])
def test_invalid_options_are_usage_errors(options):
    assert options.split()[-2] in run_command(f"fit in.csv {options}", status=2).splitlines()[-1]


def test_standardizing_is_saved_and_inverted_for_the_centers():
    assert fit_centers("in.csv --model model.json", "--standardize") == CENTERS
    model = json.loads(Path("model.json").read_text())
    assert (model["version"], model["columns"], model["metric"]) == (3, ["x", "y"], "euclidean")
    assert model["scale"] == "standard"
    np.testing.assert_allclose(sorted(model["centers"]), (CENTERS - POINTS.mean(axis=0)) / POINTS.std(axis=0))


def test_a_constant_column_can_be_standardized():
    write_file("x,y\n1,0.1\n1,0.1\n5,0.1\n")
    assert fit_centers(scale="-s") == [[1, 0.1], [5, 0.1]]
