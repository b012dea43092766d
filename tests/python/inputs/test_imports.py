"""The package's modules have no import cycle, and the functions do not import scikit-learn."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import nucleate

PACKAGE_DIRECTORY = Path(nucleate.__file__).parent


def iter_relative_imports(node):
    """Yields the relative imports that can run, including those inside functions."""
    if isinstance(node, ast.ImportFrom) and node.level:
        yield node
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from iter_relative_imports(child)


def test_top_level_modules_and_subpackages_have_no_import_cycle():
    dependencies = defaultdict(set)
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        parts = path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts
        for node in iter_relative_imports(ast.parse(path.read_text("utf-8"))):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(["nucleate", *parts[:-1]]))
            imported = {f"{module}.{alias.name}".split(".")[1] for alias in node.names}
            dependencies[parts[0]] |= imported - {parts[0]}
    order = list(TopologicalSorter(dependencies).static_order())  # Raises CycleError.
    assert order.index("_table") < order.index("_input") < order.index("_fit") < order.index("_kmeans")


@pytest.mark.slow
def test_fit_module_reports_warnings_without_importing_sklearn():
    code = """
import sys
from nucleate import _fit, _input
messages = []
run = _fit.RunParams(on_warning=messages.append)
_fit.fit_kmeans(_input.read_data([[0.0], [0.0]]), None, _fit.KMeansParams(n_clusters=2), run)
assert "distinct clusters" in messages[0] and "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
