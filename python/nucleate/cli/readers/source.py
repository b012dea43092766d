"""The bytes and the text of an input, within the limits on row length, column count and unpacked size."""

import codecs
import gzip
import io
import os
from collections.abc import Iterator
from typing import BinaryIO

import webencodings
from click import ClickException, open_file

MAX_ROW_BYTES = 16_000_000
MAX_COLUMN_COUNT = 200_000
# An input is rejected once it exceeds both. Tables compress 3 to 30 times, and mostly zeros about 200 times.
_MAX_UNPACKED_BYTES = 256_000_000
_MAX_COMPRESSION_RATIO = 500
_CHUNK_BYTES = 1 << 20  # also the unit of parallel parsing


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise ClickException(f"the table has over {MAX_COLUMN_COUNT:,} columns, which is the limit.")


def check_unpacked_size(unpacked_bytes: int, packed_bytes: int) -> None:
    if unpacked_bytes > max(_MAX_UNPACKED_BYTES, _MAX_COMPRESSION_RATIO * packed_bytes):
        raise ClickException(
            f"the input unpacks to over {_MAX_UNPACKED_BYTES // 10**6} MB and over {_MAX_COMPRESSION_RATIO} "
            "times its size, which is the limit. Give the unpacked table."
        )


def _is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")


def is_plain_file(path: str) -> bool:
    return os.path.isfile(path) and not _is_gzip(path)


def _read_chunks(path: str) -> Iterator[bytes]:
    with open_file(path, "rb") as file:
        stream = gzip.open(file) if _is_gzip(path) else file  # noqa: SIM115
        while chunk := stream.read(_CHUNK_BYTES):
            if stream is not file and file.seekable():
                check_unpacked_size(stream.tell(), file.tell())
            yield chunk


def open_seekable(path: str) -> BinaryIO:
    """The file itself, or its unpacked content in memory."""
    return open(path, "rb") if is_plain_file(path) else io.BytesIO(b"".join(_read_chunks(path)))


def decode_chunks(path: str, encoding: str | None) -> Iterator[str]:
    """The text, without a byte order mark. Without `encoding`, that mark selects UTF-8 or UTF-16."""
    if encoding is None:
        chunks, _ = webencodings.iter_decode(_read_chunks(path), "utf-8", errors="strict")
    else:
        chunks = codecs.iterdecode(_read_chunks(path), encoding)
    yield next(chunks, "").removeprefix("\ufeff")
    yield from chunks


def read_blocks(path: str, encoding: str | None) -> list[bytes]:
    """The text as UTF-8, in at least one block. Each block holds whole lines."""
    blocks: list[bytes] = []
    remainder = b""
    for chunk in decode_chunks(path, encoding):
        data = remainder + chunk.encode()
        if len(data) > MAX_ROW_BYTES and not any(end in data[: MAX_ROW_BYTES + 1] for end in (b"\n", b"\r")):
            line_number = sum(len(block.splitlines()) for block in blocks) + 1
            raise ClickException(
                f"line {line_number} is longer than the limit of {MAX_ROW_BYTES // 10**6} MB."
            )
        # A final \r may be the first half of \r\n.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if end:
            blocks.append(data[:end])
        remainder = data[end:]
    return [*blocks, remainder]
