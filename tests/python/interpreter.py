"""Runs test code in a child process."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

TIMEOUT_SECONDS = 300
# Terminates the interpreter with a traceback after a 60 s timeout.
WATCHDOG = "import faulthandler; faulthandler.dump_traceback_later(60, exit=True)"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

PRELUDE = """
import os, signal, sys, numpy as np, nucleate
# A background job inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
def read_status_bytes(name):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name)) * 1024
"""

# Importing scikit-learn takes over a second. The fork server imports it once for all `run_forked` calls.
multiprocessing.set_forkserver_preload(["nucleate", "pytest", "sklearn.cluster"])


def run_python(code, **environment):
    """Runs `code` in a new interpreter, and returns its standard output.

    Use it to test imports and environment variables. Otherwise, `run_forked` starts faster.
    """
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    process = subprocess.run(
        command, capture_output=True, text=True, env=inherited | environment, timeout=TIMEOUT_SECONDS
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def execute_in_directory(code, directory):
    """Executes `code` in `directory`, and redirects this process's output to files there."""
    os.chdir(directory)
    for name, stream in (("stdout", sys.stdout), ("stderr", sys.stderr)):
        with open(name, "wb") as file:
            os.dup2(file.fileno(), stream.fileno())
        stream.reconfigure(encoding="utf-8")
    exec(code, {"__name__": "__main__"})


def run_forked(code, prelude=PRELUDE):
    """Runs `code` in a child of the fork server, in a temporary directory, and returns its standard output.

    The child has no thread pool and shares no state with the test process.
    """
    with tempfile.TemporaryDirectory() as directory:
        process = multiprocessing.Process(
            target=execute_in_directory, args=(prelude + textwrap.dedent(code), directory)
        )
        process.start()
        process.join(TIMEOUT_SECONDS)
        exit_code = process.exitcode
        process.kill()
        process.join()
        assert exit_code == 0, Path(directory, "stderr").read_text(encoding="utf-8")
        return Path(directory, "stdout").read_text(encoding="utf-8").strip()
