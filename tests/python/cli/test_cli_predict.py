"""`nucleate predict` matches columns, keeps cluster numbers and rejects corrupt models."""

import json
from pathlib import Path

import numpy as np
import pytest
from command_runner import run_command, write_file
from example_table import POINTS, read_rows

pytestmark = pytest.mark.usefixtures("clean_file")


def test_predict_keeps_a_stored_numbering_and_names_empty_clusters():
    run_command("fit in.csv -k 2 --scale none --model model.json")
    stored = json.loads(Path("model.json").read_text()) | {"centers": [[99, 99], [0, 0], [2, 3]]}
    write_file(json.dumps(stored), "model.json")
    assert "Clusters without rows: 0\n" in run_command("predict in.csv --model model.json -o out.npy")
    assert np.load("out.npy").tolist() == [1, 2, 2, 2, 2, 2]


@pytest.mark.parametrize("options", ["", "--standardize", "--metric cosine --scale none"])
def test_predict_matches_columns_by_name(options):
    run_command(f"fit in.csv -k 2 --drop-incomplete --model model.json -o fitted.csv {options}")
    write_file("extra;Y;X\n9;12;20,5\n9;2;1\n9;;1\n", "new.csv")
    run_command("predict new.csv --model model.json -o out.csv")
    fitted = [row[-1] for row in read_rows("fitted.csv")]
    assert fitted[1] != fitted[4]
    assert [row[-1] for row in read_rows("out.csv", ";")] == ["cluster", fitted[4], fitted[1], ""]


def test_predict_rejects_other_columns():
    run_command("fit in.csv -k 2 --model model.json")
    write_file("x,z\n1,2\n", "new.csv")
    assert "no columns are named 'y'" in run_command("predict new.csv --model model.json", status=1)
    np.save("two.npy", POINTS)
    np.save("four.npy", np.hstack([POINTS, POINTS]))
    run_command("fit two.npy -k 2 --model model.json")
    assert "2 columns, and four.npy has 4" in run_command("predict four.npy --model model.json", status=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "version 4"),
        ({"version": 2}, "'prices'"),
        ({"version": 2, "prices": [0]}, "'prices'"),
        ({"version": 2, "prices": [0, None]}, "'prices'"),
        ({"centers": [[1]]}, "'centers'"),
        ({"metric": "manhattan"}, "'metric'"),
        ({"standardize": {"mean": [0, 0], "scale": [1, 0]}}, "'scale'"),
        ({"standardize": {}}, "no 'mean'"),
        ({"encoder": {"version": 1}}, "encoder state"),
        ({"overrides": {"0" * 16: 2}}, "'overrides'"),
        ({"missing_values": [1]}, "'missing_values'"),
    ],
)
def test_a_corrupt_model_is_rejected(change, message):
    np.save("in.npy", POINTS)
    run_command("fit in.npy -k 2 --model model.json")
    write_file(json.dumps(json.loads(Path("model.json").read_text()) | change), "model.json")
    assert message in run_command("predict in.csv --model model.json", status=1)
