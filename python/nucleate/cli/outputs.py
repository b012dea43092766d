"""Output files that are replaced atomically, all or none, and never in place of an input."""

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from click import ClickException

from .streams import STANDARD_STREAM, format_path, ignore_closed_pipe

type Writer = Callable[[BinaryIO, str], None]  # takes the file, and the extension that names its format


class Outputs:
    """The paths that options name. Each is written to a temporary file first."""

    def __init__(self, paths: Mapping[str, str | None], output_files: Sequence[str]) -> None:
        """`output_files` are the files in the directory of --output, if it is one."""
        self.uses_stdout = STANDARD_STREAM in paths.values()
        self.paths = {option: path for option, path in paths.items() if path and path != STANDARD_STREAM}
        files = {option: [path] for option, path in self.paths.items()}
        files |= {"output": list(output_files)} if output_files else {}
        self._files = {option: [_StagedFile(option, path) for path in files[option]] for option in files}
        self._directories = sorted({parent for path in output_files for parent in Path(path).parents})

    @contextmanager
    def stage(self, inputs: Sequence[str]) -> Iterator[None]:
        """Checks the paths on entry. On exit, replaces the targets if there was no exception."""
        # Standard input may be a file too.
        owners = {
            _get_identity(
                Path("/dev/stdin" if path == STANDARD_STREAM else path)
            ): f"the input {format_path(path)}"
            for path in inputs
        }
        files = [file for files in self._files.values() for file in files]
        with ExitStack() as cleanup:
            for directory in self._directories:
                if not directory.exists():
                    directory.mkdir()
                    cleanup.callback(_remove_quietly, directory.rmdir)
            for file in files:
                with file.explain_errors():
                    for path in (file.target, *file.target.parents):
                        if owner := owners.get(_get_identity(path)):
                            raise OSError(f"that would overwrite {owner}")
                    if file.target.exists() and not (
                        file.target.is_file() and os.access(file.target, os.W_OK)
                    ):
                        raise OSError("it is not a writable file")
                    owners[_get_identity(file.target)] = f"the file for --{file.option}"
                    cleanup.callback(_remove_quietly, file.temporary_path.unlink)
                    file.temporary_path.touch(exist_ok=False)
                    if file.target.exists():
                        shutil.copymode(file.target, file.temporary_path)
            yield
            for file in files:
                with file.explain_errors():
                    file.temporary_path.replace(file.target)

    def write(self, option: str, writer: Writer, index: int = 0) -> None:
        """Calls `writer` on the option's file at `index`, if the option was given."""
        if option in self._files:
            file = self._files[option][index]
            with file.explain_errors(), file.temporary_path.open("wb") as stream:
                writer(stream, Path(file.path).suffix.lower())
        elif option == "output" and self.uses_stdout:
            with ignore_closed_pipe(sys.stdout):
                writer(sys.stdout.buffer, "")


class _StagedFile:
    def __init__(self, option: str, path: str) -> None:
        self.option = option
        self.path = path
        # A symbolic link is written through, as by a shell.
        self.target = Path(os.path.realpath(path))
        # Beside the target, because a rename is atomic only within a file system.
        self.temporary_path = self.target.parent / f".nucleate-{secrets.token_hex(8)}"

    @contextmanager
    def explain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise ClickException(
                f"cannot write --{self.option} to {format_path(self.path)}: {reason}."
            ) from error


def _remove_quietly(remove: Callable[[], None]) -> None:
    """After a success, a temporary file is gone and a new directory is not empty."""
    with suppress(OSError):
        remove()


def _get_identity(path: Path) -> tuple[int, int] | str:
    """A key that all names of one file share."""
    if path.exists():
        status = path.stat()
        return status.st_dev, status.st_ino
    return str(path).casefold()  # on macOS and Windows, names that differ in case are one file
