"""Reads CSV and similar text. The first lines determine the layout, and Arrow then parses each block once."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from click import ClickException

from ..options import Options
from ..table import Table
from .dialect import WORD2VEC_DIALECT, Dialect, detect_dialect, is_blank
from .layout import HEAD_ROW_COUNT, detect_layout
from .source import MAX_ROW_BYTES, check_column_count

_MAX_HEAD_BYTES = 1 << 16  # of a wide table, fewer lines suffice
_MIN_HEAD_LINES = 20  # but enough to pass its titles
_COLUMNS_PER_BLOCK = 256  # wider tables join blocks, since each column of each block has a fixed cost


def read_delimited(blocks: list[bytes], options: Options) -> Table:
    """The table in the result of `read_blocks`. Empties `blocks`, to free the text as it is parsed."""
    _drop_lines(blocks, options.skip or 0)
    head = _read_head(blocks)
    # An early estimate, since detection takes time in proportion to the width.
    check_column_count(min((max(map(line.count, ",;|\t ")) for line in head if line.strip()), default=0))
    if not options.header and (width := _detect_word2vec_width(head)):
        _drop_lines(blocks, 1)
        return Table(_parse_blocks(blocks, WORD2VEC_DIALECT, width), separator=" ", is_embedding=True)

    dialect = detect_dialect(head, options.separator)
    reader = dialect.create_reader(dialect.normalize_lines(head))
    entries = [(row, reader.line_num) for row in reader if not is_blank(row)]
    layout = detect_layout([row for row, _ in entries], options.header, allow_titles=options.skip is None)
    _drop_lines(blocks, entries[layout.start - 1][1] if layout.start else 0)
    columns = _parse_blocks(blocks, dialect, layout.width)
    return Table(columns, layout.header, separator=dialect.separator, notes=layout.notes)


def _drop_lines(blocks: list[bytes], line_count: int) -> None:
    while line_count and blocks:
        lines = blocks.pop(0).splitlines(keepends=True)
        if len(lines) > line_count:
            blocks.insert(0, b"".join(lines[line_count:]))
        line_count -= min(line_count, len(lines))


def _split_lines(block: bytes) -> Iterator[str]:
    return map(bytes.decode, block.splitlines(keepends=True))


def _read_head(blocks: Sequence[bytes]) -> list[str]:
    lines = []
    filled_count = size = 0
    for line in (line for block in blocks for line in _split_lines(block)):
        lines.append(line)
        if line.strip(",;\t \r\n"):
            filled_count += 1
            size += len(line)
        if filled_count == HEAD_ROW_COUNT or (size > _MAX_HEAD_BYTES and filled_count >= _MIN_HEAD_LINES):
            break
    return lines


def _detect_word2vec_width(head: Sequence[str]) -> int | None:
    """The field count, if the first line is a shape, and each other line a word and so many numbers."""
    shape = re.fullmatch(r"\d+ (\d+)\s*", head[0]) if len(head) > 1 else None
    if shape is None or int(shape[1]) < 2:
        return None
    width = int(shape[1]) + 1
    return width if all(line.strip(" \r\n").count(" ") in (0, width - 1) for line in head[1:]) else None


def _parse_blocks(blocks: list[bytes], dialect: Dialect, width: int) -> list[pa.ChunkedArray]:
    """`width` string columns, in which an empty field is null."""
    check_column_count(width)
    if dialect.pattern:
        for index, block in enumerate(blocks):
            blocks[index] = "".join(dialect.normalize_lines(_split_lines(block))).encode()
    tables: list[pa.Table] = []
    unmatched = b""
    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        if dialect.is_quoted:
            aligned, unmatched = _align_blocks(blocks, dialect.delimiter, executor)
            if unmatched and dialect.delimiter == "\t":
                dialect = replace(dialect, is_quoted=False)
                unmatched = b""
            else:
                blocks[:] = aligned
            del aligned
        groups = batched(blocks, 1 + width // _COLUMNS_PER_BLOCK, strict=False)
        results = executor.map(lambda group: _parse_block(b"".join(group), dialect, width), groups)
        blocks.clear()
        try:
            tables.extend(results)
        except _FieldCountError as error:
            raise ClickException(error.describe(sum(map(len, tables)), width)) from error
    if unmatched:
        raise ClickException(
            f'row {sum(map(len, tables)) + 1} has an unmatched ". A field that starts with one must end with '
            f"one, within the limit of {MAX_ROW_BYTES // 10**6} MB for a row."
        )
    return list(pa.concat_tables(tables).columns) if tables else []


def _align_blocks(
    blocks: Sequence[bytes], delimiter: str, executor: ThreadPoolExecutor
) -> tuple[list[bytes], bytes]:
    """Blocks of whole rows with no padding around quoted fields, and the text from the first unmatched quote.

    Arrow would accept any misplaced quote, and merge the rows after it into one field.
    """
    separator = f"\\x{ord(delimiter):02x}"
    padding = "" if delimiter == " " else " *"
    quoted = '"[^"]*(?:""[^"]*)*"'
    unquoted = f'{padding}(?:[^" {separator}\\r\\n][^{separator}\\r\\n]*)?'
    strict_rows = f"^(?:(?:{quoted}|{unquoted})(?:[{separator}\\r\\n]|$))*$"
    padded_field = f"(?>{padding}{quoted.replace('*', '*+')}{padding}|{unquoted})"  # RE2 has no *+
    padded_rows = re.compile(f"(?:{padded_field}(?:{separator}{padded_field})*+(?:[\\r\\n]|\\Z))*+".encode())
    padded_quotes = re.compile(f"(?<![^{separator}\\r\\n]){padding}({quoted}){padding}".encode())

    def is_strict(block: bytes) -> bool:
        return b'"' not in block or bool(pc.match_substring_regex(pa.scalar(block), strict_rows).as_py())

    aligned = []
    remainder = b""
    for block, is_valid in zip(blocks, executor.map(is_strict, blocks), strict=True):
        if remainder or not is_valid:
            data = remainder + block
            end = match.end() if (match := padded_rows.match(data)) else 0
            block = padded_quotes.sub(rb"\1", data[:end])
            remainder = data[end:]
        aligned.append(block)
        if len(remainder) > MAX_ROW_BYTES:
            break
    return aligned, remainder


class _FieldCountError(Exception):
    """A block has a row with another field count than the table. The arguments are the block and dialect."""

    def describe(self, preceding_row_count: int, width: int) -> str:
        block, dialect = self.args
        rows = dialect.create_reader(_split_lines(block))
        counted = (row for row in rows if len(row) == width or not is_blank(row))
        number, row = next(entry for entry in enumerate(counted, 1) if len(entry[1]) != width)
        return (
            f"row {preceding_row_count + number}: expected {width} fields, got {len(row)}: "
            f"{dialect.separator.join(row)[:80]!r}. Fix the row, or check --separator and --skip."
        )


def _parse_block(block: bytes, dialect: Dialect, width: int) -> pa.Table:
    if dialect.delimiter == "\t" and b"\t\t" in block and not (dialect.is_quoted and b'"' in block):
        # In a row with too many fields, a run of tabs aligns columns.
        lines = block.splitlines()
        block = b"\n".join(
            re.sub(b"\t+", b"\t", line) if line.count(b"\t") >= width else line for line in lines
        )

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(dialect.delimiter, "").replace('""', "").strip() else "skip"

    read_options = pyarrow.csv.ReadOptions(
        use_threads=False, block_size=len(block) + 1, column_names=list(map(str, range(width)))
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=dialect.delimiter,
        quote_char=dialect.is_quoted and '"',
        invalid_row_handler=handle_invalid_row,
    )
    convert_options = pyarrow.csv.ConvertOptions(
        check_utf8=False, default_column_type=pa.string(), null_values=[""], strings_can_be_null=True
    )
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(block or b"\n"), read_options, parse_options, convert_options
        )
    except pa.ArrowInvalid as error:
        raise _FieldCountError(block, dialect) from error
