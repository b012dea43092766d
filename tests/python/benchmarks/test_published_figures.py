"""Tests that the published figures are generated from the committed results, and how they are generated."""

import pytest
from benches import charts, report
from benches.harness.machine import ROOT
from benches.harness.results import Results
from PIL import Image

REGENERATE = "run `python -m benches report`"
MAX_PAGE_LINES = 200
SHAPE = {"n": 9, "d": 2, "k": 3, "dtype": "float64", "sparse": False}


@pytest.fixture(scope="module")
def published():
    return Results.load(report.RESULTS_PATH)


def make_results(table, runs_by_label, commits=("abc", "abc", "abc")):
    results = Results({})
    for (label, runs), commit in zip(runs_by_label.items(), commits, strict=False):
        results.add_row({"table": table, "label": label, "commit": commit, "shape": SHAPE, "runs": runs})
    return results


def make_run(milliseconds, inertia=5.0, **metrics):
    return {"ms": milliseconds, "inertia": inertia, **metrics}


def render_section(name, results):
    return report.render_page(f"<!-- generated:{name} --><!-- /generated -->", results)


def test_published_results_are_from_one_clean_commit(published):
    assert published.find_provenance_error() is None


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page_matches_results(page, published):
    text = page.read_text(encoding="utf-8")
    assert text == report.render_page(text, published), REGENERATE
    assert len(text.splitlines()) <= MAX_PAGE_LINES


def test_chart_matches_results(published):
    with Image.open(charts.SPEED_CHART_PATH) as image:
        assert image.info[charts.DIGEST_KEY] == charts.compute_digest(published), REGENERATE


def test_every_table_is_published_once():
    text = "".join(page.read_text(encoding="utf-8") for page in report.PAGES)
    names = [match[2] for match in report.MARKERS.finditer(text) if match[2] not in report.SUMMARIES]
    assert sorted(names) == sorted(report.TABLES)


@pytest.mark.parametrize("commits", [("abc", "def"), ("abc-dirty", "abc-dirty")])
def test_mixed_or_dirty_commits_are_rejected(commits):
    assert commits[1] in make_results("lloyd", {"letter": {}, "kdd": {}}, commits).find_provenance_error()


def test_speedup_is_against_fastest_baseline_of_same_precision():
    runs = {
        "nucleate": make_run(1.0),
        "sklearn": make_run(9.0),
        "intelex": make_run(8.0),
        "faiss": make_run(2.0, cast_to_float32=True),
        "sklearn elkan": {"timeout_ms": 3000.0},
    }
    expected = "| letter | 9 x 2, 3, float64 | 1.00 | intelex | 8.00 | 8.00x | +0.00% | faiss 2.00 |"
    assert expected in render_section("lloyd", make_results("lloyd", {"letter": runs}))


def test_summaries_list_slow_and_failed_cases():
    results = make_results(
        "lloyd",
        {
            "letter": {"nucleate": make_run(1.0), "sklearn": make_run(6.0)},
            "kdd": {"nucleate": make_run(1.0), "sklearn": make_run(1.5)},
            "few": {"nucleate": {"error": "MemoryError"}, "sklearn": make_run(1.0)},
        },
    )
    assert "| 2 of 3 | 3.00x | 1.50x to 6.00x |" in render_section("headlines", results)
    assert "| kdd: **1.50x** sklearn; few: no result against sklearn |" in render_section(
        "slow-cases", results
    )


@pytest.mark.parametrize("name", report.TABLES)
def test_table_renders_when_every_case_failed(name):
    benchmark = report.TABLES[name].benchmarks[0]
    results = make_results(name, {benchmark.label: {case: {"error": "failed"} for case in benchmark.cases}})
    assert ", ".join(benchmark.cases) in render_section(name, results)
    assert report.NOT_MEASURED in render_section("headlines", results)
