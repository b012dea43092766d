"""What a released version stored opens whole. The files in tests/stored are never regenerated."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from nucleate import BalancedKMeans
from nucleate.cli.commands import cli
from oracle import make_column

STORED_DIRECTORY = Path(__file__).parents[2] / "stored"


@pytest.fixture
def stored():
    """One object of each picklable class that estimators-0.2.pickle does not hold."""
    return pickle.loads((STORED_DIRECTORY / "classes-0.2.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "expected_labels"), [("balanced", [1, 1, 1, 1, 0, 0]), ("weighted_balanced", [0, 0, 0, 1, 1, 1])]
)
def test_balanced_kmeans_predicts_its_labels(stored, name, expected_labels):
    X, model = make_column([0, 1, 2, 3, 4, 50]), stored[name]
    assert_array_equal(model.labels_, expected_labels)
    assert_array_equal(model.predict(X), expected_labels)
    assert set(vars(BalancedKMeans(2).fit(X))) <= set(vars(model))


def test_product_quantizer_encodes_and_decodes(stored):
    quantizer = stored["quantizer"]
    decoded = quantizer.inverse_transform(quantizer.transform([[0.0, 0.0], [100.0, 200.0]]))
    assert_allclose(decoded, [[2, 2], [102, 202]])


def test_hierarchy_predicts_and_exports_its_linkage(stored):
    labels = stored["hierarchy"].predict(make_column([0, 1, 10, 11, 100]))
    assert labels[0] == labels[1] != labels[2] == labels[3] != labels[4]
    assert stored["hierarchy"].linkage().shape == (2, 4)


def test_choice_keeps_its_scores_model_and_stability(stored):
    choice = stored["choice"]
    assert (choice.best_k, choice.has_clusters, choice.stability) == (3, True, 1.0)
    assert list(choice.scores) == list(choice.inertia) == [2, 3, 4]
    assert len(set(choice.model.predict([[0, 0], [100, 100], [200, 200]]))) == 3
    assert "silhouette" in str(choice)


def test_description_keeps_its_statistics_and_prints(stored):
    description = stored["description"]
    assert_array_equal(description.means, [[25, np.nan, np.nan], [60, np.nan, np.nan]])
    assert description.commonest[1].by_cluster == [[("a", 1.0)], [("b", 1.0)]]
    assert description.missing == {0: 1}
    assert "plan" in str(description)


def test_progress_keeps_its_fields(stored):
    progress = stored["progress"]
    assert (progress.stage, progress.step, progress.total, progress.inertia) == ("lloyd", 3, 300, 4.0)


@pytest.mark.parametrize(("version", "expected_labels"), [(1, "000001"), (2, "000011")])
def test_command_model_file_predicts_its_labels(tmp_path, version, expected_labels):
    input_path, output_path = tmp_path / "input.csv", tmp_path / "output.csv"
    input_path.write_text("age,income\n20,10\n21,12\n22,11\n23,13\n30,20\n60,90\n")
    model_path = STORED_DIRECTORY / f"command-model-{version}.json"
    arguments = ["predict", input_path, "--model", model_path, "-o", output_path]
    result = CliRunner().invoke(cli, [str(argument) for argument in arguments])
    assert result.exit_code == 0, result.output
    assert "".join(line[-1] for line in output_path.read_text().splitlines()[1:]) == expected_labels


def test_command_model_file_of_version_3_keeps_its_encoder(tmp_path):
    input_path = tmp_path / "input.csv"
    input_path.write_text(
        "age,income,plan,size,paid\n-999,$11,basic,M,no\n23,$13,,M,yes\n60,$900,pro,L,yes\n"
    )
    arguments = ["predict", str(input_path), "--model", str(STORED_DIRECTORY / "command-model-3.json")]
    result = CliRunner().invoke(cli, [*arguments, "--distance", "-o", "-"])
    assert result.exit_code == 0, result.output
    rows = [line.split(",") for line in result.stdout.splitlines()[1:]]
    assert [row[-2] for row in rows] == ["1", "0", "0"]
    assert_allclose([float(row[-1]) for row in rows], [1.07078, 1.55228, 2.48068], rtol=1e-4)
