"""Runs the command in this process or in a child process."""

import json
import shlex
import sys
from pathlib import Path

from click.testing import CliRunner

from nucleate.cli.commands import cli

# Clusters the complete rows of the numeric columns, as they are.
NUMBERS_ONLY = "--scale none --categorical none --drop-incomplete"


def invoke_command(command, status=0, stdin=None):
    result = CliRunner().invoke(cli, shlex.split(command), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_command(command, status=0, stdin=None):
    """Returns standard output and standard error, interleaved."""
    return invoke_command(command, status, stdin).output


def get_report(command):
    return json.loads(invoke_command(f"{command} --json").stdout)


def build_argv(command):
    return [sys.executable, "-m", "nucleate", *shlex.split(command)]


def write_file(content, name="in.csv", encoding="utf-8"):
    Path(name).write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return name
