"""Tables go through the encoder, coordinates onto the sphere, and a model warns of a changed file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_runner import get_report, run_command, write_file
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

import nucleate
from nucleate.cli import plotting
from nucleate.cli import table as table_module

GROUPS = np.repeat([0, 1, 2], 40)


def generate_customers(seed=0):
    rng = np.random.default_rng(seed)
    age = rng.normal(np.array([25, 45, 65])[GROUPS], 2)
    visits = rng.normal(np.array([12, 3, 8])[GROUPS], 0.5)
    return pd.DataFrame({"age": age.round(1), "visits": visits.round(1)})


CUSTOMERS = generate_customers()
PLANS = np.array(["basic", "none", "=pro"])[GROUPS]
NOISE = np.random.default_rng(1).normal(size=120).round(2)


def write_frame(frame, name="in.csv"):
    frame.to_csv(name, index=False)
    return name


def fit_labels(arguments):
    report = get_report(f"fit {arguments} -o labels.npy")
    return np.load("labels.npy"), report


def assert_finds_groups(arguments):
    labels, report = fit_labels(arguments)
    assert adjusted_rand_score(GROUPS, labels) == 1
    return report


def test_columns_are_scaled_unless_the_scale_is_none():
    write_frame(CUSTOMERS.assign(income=50_000.5 + 9000 * NOISE))
    assert assert_finds_groups("in.csv -k 3")["scale"] == "auto"
    assert adjusted_rand_score(GROUPS, fit_labels("in.csv -k 3 --scale none")[0]) < 0.1


def test_labels_equal_those_of_the_encoder_pipeline():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": NOISE, "plan": rng.permutation(PLANS), "paid": rng.random(120) < 0.3})
    frame = frame.assign(y=rng.lognormal(size=120), name=[f"name {row}" for row in range(120)])
    frame.loc[::7, "x"] = frame.loc[::9, "plan"] = None
    expected = nucleate.KMeans(5, random_state=0).fit_predict(nucleate.TableEncoder().fit_transform(frame))
    assert adjusted_rand_score(expected, fit_labels(f"{write_frame(frame)} -k 5")[0]) == 1


def test_categories_are_clustered_and_appear_in_the_centers():
    write_frame(pd.DataFrame({"plan": PLANS, "size": np.array(["2", "4", "5+"])[GROUPS], "fee": NOISE}))
    report = assert_finds_groups("in.csv --centers centers.parquet --model model.json")
    assert report["columns_categorical"] == ["plan", "size"]
    assert sorted(pd.read_parquet("centers.parquet")["plan"]) == ["=pro", "basic", "none"]
    assert "the centers have categories" in run_command("fit in.csv -k 3 --centers centers.npy", status=1)
    assert get_report("fit in.csv -k 3 --categorical none -x size")["columns"] == ["fee"]
    # The output guards =pro with an apostrophe, which is not part of the category.
    run_command("predict in.csv --model model.json -o out.csv")
    assert get_report("predict out.csv --model model.json")["warnings"] == []


def test_spellings_of_a_category_are_merged_except_in_short_codes():
    regions = ["Sør-Ås"] * 4 + ["SØR-ÅS", "Sør-A\u030as", " Sør-Ås."] + ["west"] * 7
    write_frame(pd.DataFrame({"region": regions, "genotype": ["AA"] * 7 + ["Aa"] * 7}))
    report = get_report("fit in.csv -k 2 --model model.json")
    assert report["inertia"] == 0
    assert {"region": "Sør-Ås", "genotype": "AA"} in [cluster["center"] for cluster in report["clusters"]]
    write_file("region,genotype\nWEST,Aa\n")
    assert get_report("predict in.csv --model model.json --header")["inertia"] == 0


def test_none_beside_yes_is_an_answer():
    write_frame(pd.DataFrame({"phone": ["yes", "none"] * 20}))
    assert get_report("fit in.csv -k 2")["rows_used"] == 40


@pytest.mark.parametrize("header", [True, False])
def test_a_table_of_only_categories_is_clustered(header):
    frame = pd.DataFrame({"plan": PLANS, "tier": np.array(["level 1", "level 2", "level 3"])[GROUPS]})
    frame.to_csv("in.csv", index=False, header=header)
    assert_finds_groups("in.csv")


def test_declared_categories_have_no_order_and_ordinals_do():
    write_frame(
        pd.DataFrame({"store": np.array([1, 2, 900])[GROUPS], "size": np.array(["S", "M", "L"])[GROUPS]})
    )
    assert assert_finds_groups("in.csv -k 3 -c store --categorical store")["columns_categorical"] == ["store"]
    labels, _ = fit_labels("in.csv -k 2 -c size --ordinal size=S,XS,XXS,L,M")
    assert labels[0] != labels[40] == labels[80]
    assert "row 81, column 'size' holds 'L'" in run_command("fit in.csv -k 2 --ordinal size=S,M", status=1)


def test_an_ordered_parquet_column_is_ordinal():
    sizes = pd.Categorical.from_codes(np.array([0, 4, 3])[GROUPS], list("vwxzy"), ordered=True)
    pd.DataFrame({"size": sizes}).to_parquet("in.parquet")
    labels, _ = fit_labels("in.parquet -k 2")
    assert labels[0] != labels[40] == labels[80]


def test_incomplete_rows_are_labeled_unless_they_are_dropped():
    frame = CUSTOMERS.assign(plan=PLANS)
    frame.loc[::4, "age"] = frame.loc[1::4, "plan"] = None
    report = assert_finds_groups(f"{write_frame(frame)} -k 3 --model model.json")
    assert (report["rows_used"], report["rows_incomplete"]) == (120, 60)
    assert get_report("predict in.csv --model model.json")["rows_used"] == 120
    assert get_report("predict in.csv --model model.json --drop-incomplete")["rows_used"] == 60
    assert get_report("fit in.csv -k 3 --drop-incomplete")["rows_used"] == 60


@pytest.mark.parametrize(
    "footer", ["Total,{age},{visits}", "Total,,{visits}", ",{age},{visits}", "Source: a survey,,"]
)
def test_rows_without_data_are_not_imputed(footer):
    header, *lines = CUSTOMERS.set_axis(PLANS).rename_axis("plan").to_csv().splitlines()
    write_file("\n".join([header, ",years,per month", *lines, ",,", footer.format(**CUSTOMERS.sum()), ",,"]))
    labels, report = fit_labels("in.csv -k 3")
    assert report["rows_left_out"] == [1, 122, 123, 124]
    assert adjusted_rand_score(GROUPS, labels[1:121]) == 1


def test_matrices_and_vectors_stay_unscaled():
    X = CUSTOMERS.assign(income=9000 * NOISE).to_numpy()
    np.save("in.npy", X)
    pd.DataFrame({"v": list(X)}).to_parquet("in.parquet")
    expected = nucleate.KMeans(3, random_state=0).fit(X).inertia_
    for name in ("in.npy", "in.parquet"):
        assert get_report(f"fit {name} -k 3")["inertia"] == pytest.approx(expected)
        assert_finds_groups(f"{name} -k 3 -s --model model.json")
        assert get_report(f"fit {name} --init model.json")["rows_moved"] == 0


def test_a_missing_value_code_is_noted_and_the_option_is_saved():
    frame = CUSTOMERS.copy()
    frame.loc[::12, "age"] = -999
    (note,) = get_report(f"fit {write_frame(frame.assign(plan=PLANS))} -k 3")["notes"]
    assert note.endswith("--missing -999")
    assert assert_finds_groups("in.csv -k 3 --missing -999 --model model.json")["notes"] == []
    assert get_report("predict in.csv --model model.json")["rows_incomplete"] == 10


def test_a_missing_value_code_matches_only_its_own_number():
    write_file("x\n0.5\n-9.999\n-9999\n")
    assert get_report("fit in.csv -k 1 --missing -9.999 --drop-incomplete")["rows_left_out"] == [2]
    np.save("in.npy", np.float32([0.5, -9.999, -9999]))
    assert get_report("fit in.npy -k 1 --missing -9.999 --drop-incomplete")["rows_left_out"] == [2]


def test_a_skewed_column_is_noted_and_its_logarithm_is_clustered():
    spend = np.array([20, 400, 8000])[GROUPS] * np.exp(0.4 * NOISE)
    spend[-3:] *= 4
    write_frame(pd.DataFrame({"total spend": spend}))
    (note,) = get_report("fit in.csv -k 3")["notes"]
    assert note.endswith("--log 'total spend'")
    assert assert_finds_groups("in.csv -k 3 --log total_spend")["notes"] == []


def test_a_negative_value_under_log_is_located():
    write_file("x\n1.5\nNA\n-2\n")
    assert "row 3, column 'x' holds '-2', but --log" in run_command("fit in.csv -k 2 --log x", status=1)


def test_equal_rows_are_one_cluster():
    assert get_report(f"fit {write_file('x,y\n' + '1,2\n' * 9)}")["k"] == 1


def test_described_columns_get_means_but_are_not_clustered():
    write_frame(CUSTOMERS.assign(cancelled=np.where(NOISE > 0, "yes", "no"), revenue=1000 * NOISE))
    report = assert_finds_groups("in.csv -k 3 --describe cancelled,revenue")
    assert report["columns"] == ["age", "visits"]
    members = np.load("labels.npy") == 0
    means = report["clusters"][0]["mean"]
    assert means["cancelled"] == pytest.approx(np.mean(NOISE[members] > 0))
    assert means["revenue"] == pytest.approx(1000 * NOISE[members].mean())


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("-s --scale none", 2, "contradicts --scale none"),
        ("--min-k 9 --max-k 5", 2, "--min-k 9 is greater"),
        ("-k 2 --min-k 1", 2, "--min-k has no effect"),
        ("--ordinal age", 2, "A=low,mid,high"),
        ("-x age --log age", 1, "'age', which is not among the columns used"),
        ("--log age --categorical age", 2, "cannot be in --log"),
        ("-c age --describe age", 1, "cannot be in --columns too"),
    ],
)
def test_contradictory_options_are_rejected(options, status, message):
    assert message in run_command(f"fit {write_frame(CUSTOMERS)} {options}", status)


def test_auto_distinguishes_separate_clusters_from_a_continuum():
    output = run_command(f"fit {write_frame(CUSTOMERS)} --max-k 5")
    assert "3 separate clusters" in output
    write_frame(pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["x", "y"]))
    assert "segments of a continuum" in run_command("fit in.csv --max-k 5")
    report = get_report("fit in.csv --max-k 5")
    assert (report["has_clusters"], list(report["scores"])) == (False, ["2", "3", "4", "5"])
    assert get_report("fit in.csv --max-k 5 --min-k 1")["k"] == 1


def test_a_nearly_empty_cluster_produces_a_warning():
    np.save("in.npy", np.append(NOISE, 500))
    assert get_report("fit in.npy -k 2")["warnings"] == [
        "These clusters are nearly empty, and may hold outliers: 1."
    ]


def test_equal_rows_with_different_labels_produce_a_warning():
    np.save("in.npy", [0.0] * 7 + [5, 9])
    assert "equal rows got different labels" in get_report("fit in.npy -k 3 --balanced")["warnings"][0]


@pytest.mark.parametrize("seed", range(3))
def test_predict_reproduces_a_weighted_size_limited_fit(seed):
    rng = np.random.default_rng(seed)
    write_frame((CUSTOMERS + rng.random((120, 2))).assign(load=rng.lognormal(size=120)))  # no equal rows
    labels, report = fit_labels("in.csv -k 7 --balanced --weights load --model model.json")
    run_command("predict in.csv --model model.json -o predicted.npy")
    assert (np.load("predicted.npy").tolist(), report["warnings"]) == (labels.tolist(), [])


def test_predict_warns_of_drift_by_column_and_of_unseen_categories():
    run_command(f"fit {write_frame(CUSTOMERS.assign(plan=PLANS))} -k 3 --model model.json")

    def get_warnings(frame):
        return get_report(f"predict {write_frame(frame)} --model model.json")["warnings"]

    new = generate_customers(3).assign(plan=PLANS)
    assert get_warnings(new) == get_warnings(new[:1]) == get_warnings(new[::20]) == []
    for changed in (new.assign(age=12 * new["age"]), new[:3].assign(age=12 * new["age"])):
        assert get_warnings(changed)[0].startswith("Drift in 'age':")
    assert get_warnings(new.assign(plan="basic"))[0].startswith("Drift in 'plan':")
    new.loc[:1, "plan"] = "gold"
    assert get_warnings(new) == ["Column 'plan' has categories that the model has not seen: 'gold' (2)."]


def test_a_version_1_model_leaves_out_incomplete_rows_also_after_a_refit():
    scaling = {"mean": [45, 8], "scale": [16, 4]}
    model = {"format": "nucleate-model", "version": 1, "columns": ["age", "visits"], "width": None}
    write_file(
        json.dumps(
            model | {"metric": "euclidean", "standardize": scaling, "centers": [[-1, 1], [0, -1], [1, 0]]}
        ),
        "old.json",
    )
    write_file(CUSTOMERS.to_csv(index=False) + "30,\n")
    assert fit_labels("in.csv --init old.json --model new.json")[0].tolist() == [*GROUPS, -1]
    refitted = json.loads(Path("new.json").read_text())
    assert (refitted["version"], refitted["standardize"]) == (3, scaling)
    for name in ("old.json", "new.json"):
        run_command(f"predict in.csv --model {name} -o predicted.npy")
        assert np.load("predicted.npy").tolist() == [*GROUPS, -1]


def generate_sites(latitudes, longitudes):
    sites = np.array([[latitude, longitude] for latitude in latitudes for longitude in longitudes])
    points = sites.repeat(10, axis=0) + np.random.default_rng(0).normal(0, 0.01, (10 * len(sites), 2))
    return pd.DataFrame({"Longitude": points[:, 1], "Latitude": points[:, 0]})


@pytest.mark.parametrize("longitudes", [(20, 21.5), (179.3, -179.2)])
@pytest.mark.parametrize("options", ["", "--balanced"])
def test_coordinates_are_clustered_by_great_circle_distance(longitudes, options):
    sites = generate_sites((70, 71), longitudes)
    write_frame(sites.assign(owner=["a", "b"] * 20))
    report = get_report(
        f"fit in.csv -k 2 {options} --distance -o out.csv --centers centers.npy --model model.json"
    )
    rows = pd.read_csv("out.csv")
    assert adjusted_rand_score(sites["Latitude"] > 70.5, rows["cluster"]) == 1
    kilometers = 6371.0088 * haversine_distances(
        np.radians(sites.iloc[:, ::-1]), np.radians(np.load("centers.npy"))
    )
    np.testing.assert_allclose(rows["distance"], kilometers.min(axis=1), rtol=1e-6)
    assert (report["scale"], report["inertia"]) == ("sphere", pytest.approx((rows["distance"] ** 2).sum()))
    run_command("predict in.csv --model model.json -o predicted.npy")
    assert np.load("predicted.npy").tolist() == rows["cluster"].tolist()
    assert get_report("fit in.csv -k 2 --scale none")["scale"] == "none"


def test_the_map_has_north_up_and_points_sized_by_weight(monkeypatch):
    figures = []
    monkeypatch.setattr(plotting.Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    sites = generate_sites((59, 61), (179, -179)).assign(load=[1, 3] * 20)
    run_command(f"fit {write_frame(sites)} -k 2 --weights load --plot map.png")
    (ax,) = figures[0].axes
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_aspect()) == (
        "Longitude",
        "Latitude",
        pytest.approx(2, 0.01),
    )
    x, y = ax.collections[0].get_offsets().T
    np.testing.assert_allclose([x % 360, y], [sites["Longitude"] % 360, sites["Latitude"]])
    assert np.ptp(x) < 3
    np.testing.assert_allclose(
        ax.collections[0].get_sizes() / ax.collections[0].get_sizes()[0], sites["load"]
    )


def test_columns_give_the_same_result_in_parallel(monkeypatch):
    CUSTOMERS.assign(plan=PLANS).to_csv("in.csv", index=False)
    expected = get_report("fit in.csv -k 3")
    monkeypatch.setattr(table_module, "_MIN_PARALLEL_ROW_COUNT", 0)
    assert get_report("fit in.csv -k 3") == expected


def test_rows_without_values_do_not_form_a_cluster():
    write_file(CUSTOMERS.to_csv(index=False) + "-999,-999\n" * 20)
    fitted = get_report("fit in.csv --missing -999 --model model.json")
    assert (fitted["k"], fitted["rows_used"]) == (3, 140)
    assert fitted["inertia"] == pytest.approx(get_report("predict in.csv --model model.json")["inertia"])


@pytest.mark.parametrize("row", ["C900,,", ",-999,-999", ",NA,"])
def test_a_row_with_any_data_is_labeled_and_an_empty_row_is_not(row):
    lines = [f"C{index},{age},{visits}" for index, (age, visits) in enumerate(CUSTOMERS.to_numpy())]
    write_file("\n".join(["name,age,visits", *lines[:5], ",,", *lines[5:], row]))
    fitted = get_report("fit in.csv -k 3 --missing -999 --model model.json -o fitted.npy")
    predicted = get_report("predict in.csv --model model.json -o predicted.npy")
    labels = np.load("fitted.npy")
    assert labels[-1] >= 0
    assert adjusted_rand_score(GROUPS, labels[labels >= 0][:-1]) == 1
    assert fitted["rows_left_out"] == predicted["rows_left_out"]
    assert fitted["rows_used"] == 121
    np.testing.assert_array_equal(np.load("predicted.npy"), labels)
    assert get_report("fit in.csv -k 3 --missing -999 --drop-incomplete")["rows_used"] == 120
