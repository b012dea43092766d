"""The command as it is installed and as the manual shows it."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from command_runner import run_command

from nucleate.cli import main
from nucleate.cli.commands import cli

pytestmark = pytest.mark.usefixtures("clean_file")


def run_python(arguments):
    return subprocess.check_output([sys.executable, *shlex.split(arguments)], text=True)


def test_a_missing_extra_gives_an_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in run_command("fit in.csv --plot plot.png", status=1)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SystemExit, match=r'needs pyarrow: run pip install "\.\[cli\]"'):
        main()


def test_the_package_runs_as_a_module():
    assert "Rows used: 6 of 6" in run_python("-m nucleate fit in.csv -k 2")


def test_the_manual_runs_as_printed():
    docs = Path(__file__).parents[3] / "docs"
    manual = (docs / "command-line.md").read_text(encoding="utf-8")
    reference = (docs / "command-reference.md").read_text(encoding="utf-8")
    transcript = "".join(re.findall(r"(?s)```console\n(.*?)```", manual))
    steps = re.split(r"(?m)^\$ ", transcript)[1:]
    assert steps
    for step in steps:
        command, _, expected = step.partition("\n")
        program, _, arguments = command.partition(" ")
        output = {"python": run_python, "nucleate": run_command}[program](arguments)
        assert re.fullmatch(".*".join(map(re.escape, expected.split("...\n"))), output, re.DOTALL), output
    for option in {name for command in cli.commands.values() for p in command.params for name in p.opts[:1]}:
        assert option == "files" or f"`{option}" in reference
