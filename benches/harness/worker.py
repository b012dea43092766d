"""The process that hosts one library, and the handle by which the runner calls it.

A worker can run under another interpreter, so this module, `measure`, the workloads and the tasks must also
import on Python 3.13.
"""

import gc
import os
import pickle
import select
import signal
import subprocess
import sys
import traceback
import warnings
from contextlib import suppress

from . import machine
from .measure import Measurement, wait_until_idle


class WorkerError(Exception):
    """A request raised an exception, or the worker process ended."""


class Worker:
    """A handle to a worker process. The process starts on the first call, and again after it has ended."""

    def __init__(self, python, temporary_directory):
        self._python = python
        self._temporary_directory = temporary_directory
        self._process = None

    @property
    def is_running(self):
        return self._process is not None

    def call(self, method, *arguments, timeout):
        """Returns the result of `Host.method`. Raises `TimeoutError` after `timeout` seconds."""
        process = self._process = self._process or self._start_process()
        try:
            process.stdin.write(pickle.dumps((method, arguments)))
            process.stdin.flush()
            has_response = select.select([process.stdout], [], [], timeout)[0]
            response = pickle.load(process.stdout) if has_response else None
        except (OSError, EOFError) as error:
            self.stop()
            raise WorkerError(f"the worker process ended with status {process.returncode}") from error
        if response is None:
            self.stop()
            raise TimeoutError(f"{method} exceeded the timeout of {timeout:.1f} s")
        if "error" in response:
            raise WorkerError(response["error"])
        return response["result"]

    def stop(self):
        """Kills the process and its children: nothing else interrupts native code."""
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()

    def _start_process(self):
        return subprocess.Popen(
            [self._python, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=machine.ROOT,
            env=machine.make_worker_variables() | {"TMPDIR": str(self._temporary_directory)},
            process_group=0,
        )


class Host:
    """The state of a worker process: the input and the prepared cases of the current benchmark."""

    def __init__(self):
        self._X = None
        self._measurements = {}

    def prepare_case(self, name, case, source):
        if self._X is None:
            self._X = source.load()
        if name not in self._measurements:
            self._measurements[name] = Measurement(case, self._X, source.k)
            wait_until_idle()

    def run_first_round(self, name):
        return self._measurements[name].run_first_round()

    def evaluate_results(self, name):
        record = self._measurements[name].evaluate_results()
        wait_until_idle()
        return record

    def run_round(self, name, seed_count):
        seconds = self._measurements[name].run_round(seed_count)
        wait_until_idle()
        return seconds

    def release_cases(self):
        self._X = None
        self._measurements.clear()
        gc.collect(1)


def serve_requests():
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some baselines print from native code
    warnings.simplefilter("ignore")  # baselines warn about warm-up samples with many duplicate rows
    host = Host()
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            response = {"result": getattr(host, method)(*arguments)}
        except Exception as error:
            traceback.print_exc(-2)
            response = {"error": f"{type(error).__name__}: {error}"}
        responses.write(pickle.dumps(response))
        responses.flush()


if __name__ == "__main__":
    serve_requests()
