"""Writes the stored results into Markdown pages, between `<!-- generated:NAME -->` and `<!-- /generated -->`.

NAME is a table, or a key of `SUMMARIES`.
"""

import re
from math import isnan
from statistics import fmean, geometric_mean

from .harness.machine import ROOT
from .harness.results import NUCLEATE
from .suites import columns
from .suites.columns import BASELINE_HEADING, INERTIA_HEADING, SPEEDUP_HEADING, Difference, Ratio
from .suites.definitions import TABLES

RESULTS_PATH = ROOT / "benches/results/results.jsonl"
PAGES = [
    ROOT / "README.md",
    ROOT / "docs/performance.md",
    ROOT / "benches/README.md",
    *sorted(ROOT.glob("benches/tables/*.md")),
]
MARKERS = re.compile(r"(<!-- generated:(\S+) -->).*?(<!-- /generated -->)", re.DOTALL)
MAX_SLOW_SPEEDUP = 2
NOT_MEASURED = "Not measured."
FASTEST = "The fastest baseline"
# Maps a table to the baselines in its line of the headline figures.
README_HEADLINES = {
    "lloyd": FASTEST,
    "lloyd-held-out": FASTEST,
    "fit": FASTEST,
    "predict": FASTEST,
    "seed": "scikit-learn",
}
HEADLINES = README_HEADLINES | {
    "small": "scikit-learn",
    "index-training": "faiss and superkmeans",
    "center-index": "faiss",
    "bisecting": "scikit-learn",
    "mini-batch": "scikit-learn",
    "size-limits": "k-means-constrained",
    "command": "pandas and scikit-learn",
}


def select_rows(results, table):
    keys = [(table.name, benchmark.label) for benchmark in table.benchmarks]
    return [results.rows[key] for key in keys if key in results.rows]


def format_table_lines(results, table):
    return [line for row in select_rows(results, table) for line in columns.format_lines(table, row)]


def format_markdown(lines):
    """Returns a Markdown table, without the columns that are empty in every line."""
    if not lines:
        return NOT_MEASURED
    all_headings = dict.fromkeys(heading for line in lines for heading in line)
    headings = [heading for heading in all_headings if any(line.get(heading, "") != "" for line in lines)]
    grid = [headings, ["---"] * len(headings), *([line.get(name, "") for name in headings] for line in lines)]
    return "\n".join(f"| {' | '.join(map(str, fields))} |" for fields in grid)


def format_link(table, root_prefix):
    return f"[{table.title}]({root_prefix}benches/tables/{table.section})"


def summarize_speedups(lines):
    """Returns the mean and the range of the speedups in `lines`, or an empty dict if there are none."""
    compared = [line for line in lines if not isnan(line.get(SPEEDUP_HEADING, float("nan")))]
    if not compared:
        return {}
    speedups = [line[SPEEDUP_HEADING] for line in compared]
    differences = [line[INERTIA_HEADING] for line in compared if line[INERTIA_HEADING] != ""]
    return {
        "Cases": len(lines) if len(compared) == len(lines) else f"{len(compared)} of {len(lines)}",
        "Mean speedup": Ratio(geometric_mean(speedups)),
        "Range": f"{min(speedups)} to {max(speedups)}",
        "Mean inertia": Difference(fmean(differences)) if differences else "",
    }


def render_headlines(results, headlines, root_prefix):
    return format_markdown(
        [
            {"Task": format_link(TABLES[name], root_prefix), "Against": baselines, **summary}
            for name, baselines in headlines.items()
            if (summary := summarize_speedups(format_table_lines(results, TABLES[name])))
        ]
    )


def describe_slow_case(line):
    options = f" ({line['Options']})" if line.get("Options") else ""
    speedup = line[SPEEDUP_HEADING]
    result = "no result against" if isnan(speedup) else f"**{speedup}**"
    return f"{line['Workload']}{options}: {result} {line[BASELINE_HEADING]}"


def render_slow_cases(results):
    """Returns one line per table, with each speedup that is missing or under `MAX_SLOW_SPEEDUP`."""
    lines = []
    for table in TABLES.values():
        slow_lines = [
            line
            for line in format_table_lines(results, table)
            if SPEEDUP_HEADING in line and not line[SPEEDUP_HEADING] >= MAX_SLOW_SPEEDUP
        ]
        if slow_lines:
            cases = "; ".join(map(describe_slow_case, slow_lines))
            lines.append({"Task": format_link(table, "../"), "Workload, speedup and baseline": cases})
    return format_markdown(lines) if lines else "There are none."


def render_success_rates(results):
    rows = select_rows(results, TABLES["quality-labeled"])
    if not rows:
        return NOT_MEASURED

    def format_rate(name):
        counts = [columns.count_successes(row, name) for row in rows]
        rates = [success_count / seed_count for success_count, seed_count in counts if seed_count]
        return f"{fmean(rates):.1%}" if len(rates) == len(rows) else "an unknown fraction"

    return (
        f"On {len(rows)} data sets with known clusters, the default fit finds them in "
        f"{format_rate(NUCLEATE)} of runs, and scikit-learn's in {format_rate('sklearn')}."
    )


def render_provenance(results):
    environment = results.environment
    cores = "1 core" if environment["core_count"] == 1 else f"{environment['core_count']} cores"
    text = (
        f"Measured at commit {', '.join(results.list_commits())}, on {environment['processor']}, "
        f"{cores}, {environment['simd_level'].upper()}."
    )
    if environment["scale"] != 1:
        text += f" This is a smoke run on {environment['scale']:.0%} of the rows: do not rely on its figures."
    return text


def render_environment(results):
    environment = results.environment
    items = {"Memory": f"{environment['memory_gib']} GiB", "System": environment["system"]}
    return format_markdown(
        [{"Item": item, "Measured with": value} for item, value in (items | environment["versions"]).items()]
    )


SUMMARIES = {
    "readme-headlines": lambda results: render_headlines(results, README_HEADLINES, ""),
    "headlines": lambda results: render_headlines(results, HEADLINES, "../"),
    "slow-cases": render_slow_cases,
    "success-rates": render_success_rates,
    "provenance": render_provenance,
    "environment": render_environment,
}


def render_page(text, results):
    """Returns `text` with each marked section generated from `results`."""

    def render_section(match):
        start_marker, name, end_marker = match.groups()
        if name in SUMMARIES:
            content = SUMMARIES[name](results)
        else:
            content = format_markdown(format_table_lines(results, TABLES[name]))
        return f"{start_marker}\n\n{content}\n\n{end_marker}"

    return MARKERS.sub(render_section, text)


def rewrite_pages(results):
    for page in PAGES:
        page.write_text(render_page(page.read_text(encoding="utf-8"), results), encoding="utf-8")
        print(f"wrote {page}")
