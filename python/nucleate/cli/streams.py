"""Standard output and standard error, whose reader may exit early, as `head` does."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import click

from .._text import escape_unprintable

STANDARD_STREAM = "-"  # in place of a path

# Windows reports a closed pipe as an invalid argument.
_CLOSED_PIPE_ERRORS = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)


def format_path(path: str) -> str:
    return escape_unprintable(click.format_filename(path))


def get_input_name(path: str) -> str:
    return "standard input" if path == STANDARD_STREAM else format_path(path)


def print_lines(lines: Iterable[str], *, to_stderr: bool) -> None:
    with ignore_closed_pipe(sys.stderr if to_stderr else sys.stdout):
        for line in lines:
            click.echo(line, err=to_stderr)


@contextmanager
def ignore_closed_pipe(stream: IO[Any]) -> Iterator[None]:
    """After a write error, discards further output. A closed pipe is no error, so files are still written."""
    try:
        yield
        stream.flush()
    except OSError as error:
        # Python would otherwise fail again when it flushes the stream at exit.
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())
        if error.errno not in _CLOSED_PIPE_ERRORS:
            raise click.ClickException(f"cannot write to standard output: {error.strerror}.") from error
