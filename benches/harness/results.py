"""Reads and writes the results file.

The file is JSON Lines. Its first line describes the environment. Each other line is a row: one benchmark's
`table`, `label`, `commit`, input `shape` and `runs`. `runs` maps a case name, whose first word is its
library, to the case's metrics, its `timeout_ms` or its `error`.
"""

import json
from dataclasses import dataclass, field

from .machine import DIRTY_SUFFIX

NUCLEATE = "nucleate"
SIGNIFICANT_DIGITS = 7


@dataclass
class Results:
    environment: dict
    rows: dict = field(default_factory=dict)  # by (table, label)

    @classmethod
    def load(cls, path):
        environment, *rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        return cls(environment, {(row["table"], row["label"]): row for row in rows})

    def add_row(self, row):
        """Stores `row`, with its floats rounded to keep the file compact."""
        rounded = json.loads(json.dumps(row), parse_float=_round_float)
        self.rows[row["table"], row["label"]] = rounded
        return rounded

    def save(self, path):
        """Replaces the file at `path` atomically, so that an interrupted run keeps its finished rows."""
        lines = [json.dumps(line, separators=(",", ":")) for line in (self.environment, *self.rows.values())]
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".tmp")
        temporary_path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        temporary_path.replace(path)

    def list_commits(self):
        return sorted({row["commit"] for row in self.rows.values()})

    def find_provenance_error(self):
        """Returns a message unless all rows are from one commit without uncommitted changes."""
        commits = self.list_commits()
        if len(commits) != 1 or commits[0].endswith(DIRTY_SUFFIX):
            return f"expected results from one clean commit, got {commits}"
        return None


def _round_float(text):
    return float(f"{float(text):.{SIGNIFICANT_DIGITS}g}")


def get_library(name):
    return name.split()[0]


def is_nucleate(name):
    return get_library(name) == NUCLEATE


def select_finished(runs):
    return {name: run for name, run in runs.items() if "ms" in run}


def select_errors(runs):
    return {name: run["error"] for name, run in runs.items() if "error" in run}


def select_baselines(runs):
    """Returns the finished baseline runs, except those that cast float64 input to float32."""
    return {
        name: run
        for name, run in select_finished(runs).items()
        if not is_nucleate(name) and "cast_to_float32" not in run
    }


def find_fastest_float32_cast(runs):
    cast_names = [name for name, run in runs.items() if "cast_to_float32" in run]
    return min(cast_names, key=lambda name: runs[name]["ms"], default=None)


def find_fastest_baseline(runs):
    return min(select_baselines(runs), key=lambda name: runs[name]["ms"], default=None)
