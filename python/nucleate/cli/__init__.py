"""The `nucleate` command.

The pipeline, by module:

    inputs       the FILE arguments -> the files to read
    readers      files of any format -> one `Table`, which keeps every field in Arrow columns
    parsing      a column -> numbers, categories or vectors
    features     the columns and rows to cluster, by `roles` and `rows`, or by a model in `reuse`
    spaces       features -> the matrix that is clustered
    fitting      the matrix -> a `Model` and labels
    result       what `report`, `json_report`, `writers` and `plotting` present, through `outputs`
"""

import gc
import io
import signal
import sys
from importlib.util import find_spec
from types import SimpleNamespace


def main() -> None:
    """Runs the command on `sys.argv`."""
    require_extra("cli", "click", "pyarrow", "webencodings")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column name that the terminal cannot encode must not fail a finished fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    # The default action would skip the cleanup of temporary files.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    _initialize_pyarrow()

    from .commands import cli

    gc.freeze()  # the collector need not scan the imported modules, during the run or at exit
    # On Windows, click would expand *, ~ and %NAME% even in quotes, and even in the name of a column.
    cli(prog_name="nucleate", windows_expand_args=False)


def _initialize_pyarrow() -> None:
    """pyarrow tries to import pandas once, on its first conversion. That would double the start-up time."""
    import pyarrow as pa

    def reject_pandas(name: str, *_arguments: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := SimpleNamespace(find_spec=reject_pandas))
    pa.array([])
    sys.meta_path.remove(finder)


def require_extra(extra: str, *modules: str) -> None:
    """Exits with a one-line install hint unless all `modules` are installed."""
    if absent := [module for module in modules if find_spec(module) is None]:
        sys.exit(f'Error: this needs {" and ".join(absent)}: run pip install ".[{extra}]" in a clone.')
