import os
import sys

import pytest

pytest.register_assert_rewrite("command_runner")

from command_runner import write_file  # noqa: E402
from example_table import CLEAN  # noqa: E402


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    # A child process must find the package from the new directory too.
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def clean_file(_enter_empty_directory):
    """Writes the example table to in.csv."""
    write_file(CLEAN)
