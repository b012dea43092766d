"""Row weights and size limits in the command."""

import json
from pathlib import Path

import numpy as np
import pytest
from command_runner import run_command, write_file
from example_table import CLEAN

pytestmark = pytest.mark.usefixtures("clean_file")


WEIGHTED = "x,staff\n0,1\n4,3\n100,1000\n110,0\n102,1000\n"


@pytest.mark.parametrize(
    "options", ["--weights staff --scale none", "--weights 2 --scale none", "--weights Staff -c x -s"]
)
def test_weights_move_the_centers_and_are_not_clustered(options):
    write_file(WEIGHTED)
    output = run_command(f"fit in.csv -k 2 {options} --centers centers.npy")
    np.testing.assert_allclose(np.load("centers.npy"), [[101], [3]])
    assert "Columns used (1): x\nLeft out, weights: staff\n" in output
    assert "cluster  total staff\n      0        2,000\n      1            4\n" in output


@pytest.mark.parametrize("options", ["-k 3", "-k 3 -s", "--max-k 5"])
def test_a_weight_counts_as_repeated_rows(options):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(60, 2)) + np.repeat([[0], [30], [60]], 20, axis=0), rng.integers(0, 5, 60)
    X[weights == 0] += 500
    np.save("weighted.npy", np.column_stack([weights, X]))
    np.save("repeated.npy", X.repeat(weights, axis=0))
    found = [
        run_command(f"fit {arguments} {options} --centers {name}.npy").split("Inertia: ")[1].split()[0]
        for name, arguments in (("a", "weighted.npy --weights 1"), ("b", "repeated.npy"))
    ]
    assert found[0] == found[1]
    np.testing.assert_allclose(np.load("a.npy"), np.load("b.npy"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (WEIGHTED.replace("4,3", "4,-3"), "", "row 2, column 'staff' holds '-3', but a weight must be"),
        (WEIGHTED.replace("1000", "many"), "", "row 3, column 'staff' holds 'many'"),
        (WEIGHTED.replace("110,0", "110,inf"), "", "row 4, column 'staff' holds 'inf'"),
        ("x,staff\n1,0\n2,0\n", "", "every row in use has a weight of 0"),
        ("x,staff\n1,0\n2,5\n", "", "needs 2 rows with a weight above 0, not 1"),
        (WEIGHTED, "-c x,staff", "cannot be in --columns too"),
        (CLEAN, "", "no columns are named 'staff'"),
    ],
)
def test_invalid_weights_are_rejected_with_the_cause(text, options, message):
    write_file(text)
    assert message in run_command(f"fit in.csv -k 2 --weights staff {options}", status=1)


def test_a_row_without_a_weight_is_left_out_and_named():
    write_file(WEIGHTED.replace("110,0", "110,NA"))
    output = run_command("fit in.csv -k 2 --weights staff --scale none -o labels.npy")
    assert "Rows left out for missing values: 4\nValues missing in: staff (1)\n" in output
    assert np.load("labels.npy").tolist() == [1, 1, 0, -1, 0]


@pytest.mark.parametrize(
    ("options", "sizes"),
    [("--balanced", [4, 4]), ("--size-max 5", [5, 3]), ("--size-min 2", [6, 2]), ("--size-min 1", [7, 1])],
)
def test_sizes_keep_their_limits(options, sizes):
    np.save("in.npy", [900.0, 0, 1, 2, 3, 4, 5, 6])
    run_command(f"fit in.npy -k 2 {options} -o labels.npy")
    assert np.bincount(np.load("labels.npy")).tolist() == sizes


def test_equal_rows_are_distributed_to_keep_the_limits():
    np.save("in.npy", [0.0] * 7 + [5, 9])
    run_command("fit in.npy -k 3 --balanced -o labels.npy")
    assert np.bincount(np.load("labels.npy")).tolist() == [3, 3, 3]


def test_with_weights_the_limits_are_on_total_weights():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=300)
    weights = 1 + x
    np.save("in.npy", np.column_stack([x, weights]))
    run_command("fit in.npy -k 4 --balanced --weights 2 -o labels.npy")
    totals = np.bincount(np.load("labels.npy"), weights)
    assert np.abs(totals - weights.sum() / 4).max() <= weights.max()
    assert totals.tolist() == sorted(totals, reverse=True)


@pytest.mark.parametrize("options", ["--balanced", "--size-max 90 -s", "--size-min 70 --metric cosine"])
def test_predict_uses_the_prices_of_a_model_with_limits(options):
    X = np.random.default_rng(0).lognormal(size=(400, 3))
    np.save("in.npy", X)
    run_command(f"fit in.npy -k 5 {options} -o fitted.npy --model model.json")
    output = run_command("predict in.npy --model model.json -o predicted.npy")
    model, labels = json.loads(Path("model.json").read_text()), np.load("predicted.npy")
    assert model["version"] == 3
    if model["scale"] == "standard":
        X = (X - X.mean(axis=0)) / X.std(axis=0)
    if model["metric"] == "cosine":
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    distances = ((X[:, None] - model["centers"]) ** 2).sum(axis=2)
    costs, rows = distances + model["prices"], np.arange(len(X))
    for given in (labels, np.load("fitted.npy")):
        np.testing.assert_allclose(costs[rows, given], costs.min(axis=1), atol=1e-9)
    assert (labels != distances.argmin(axis=1)).sum() > 5
    assert f"Inertia: {distances[rows, labels].sum():.6g}" in output


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--balanced", 2, "give -k N"),
        ("--size-min 2", 2, "give -k N"),
        ("-k 2 --size-max -1", 2, "-1 is not a number of at least 0"),
        ("-k 2 --size-min nan", 2, "nan is not a number of at least 0"),
        ("-k 2 --size-max 2", 1, "it sums to 4 over 2 clusters"),
        ("-k 2 --size-min 4", 1, "it sums to 8 over 2 clusters"),
    ],
)
def test_infeasible_limits_are_rejected(options, status, message):
    assert message in run_command(f"fit in.csv {options}", status)
