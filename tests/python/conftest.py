"""Shared pytest configuration. It also puts this directory, with its helper modules, on `sys.path`."""

import os

import pytest

# Idle OpenBLAS threads busy-wait, which takes CPU time from the code under test. NumPy reads this at import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

pytest.register_assert_rewrite("interpreter", "oracle")
