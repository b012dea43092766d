"""Arrow values as text, and text as fields of a delimited file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .number_format import NUMBER_PATTERNS
from .table import Table, is_list_type

_FORMULA = r"\s*[-+=@](?s:.)"


def format_column(table: Table, index: int, rows: slice = slice(None), decimal: str = ".") -> pa.ChunkedArray:
    """The column's values as strings, with `decimal` as the mark of those that are stored as numbers."""
    column = table.get_column(index, rows)
    if table.logical_types.get(index) == "period":
        ordinals = column.cast(pa.int64()).to_pylist()
        texts = [None if value is None else _format_period(value, table.units[index]) for value in ordinals]
        return pa.chunked_array([texts], pa.string())
    if column.type == pa.string() and index not in table.stored_numbers:
        return column
    strings = pa.chunked_array([format_values(chunk, decimal) for chunk in column.chunks], pa.string())
    if index in table.stored_numbers:
        is_string = np.isnan(table.stored_numbers[index][rows])
        return pc.if_else(is_string, strings, pc.replace_substring(strings, ".", decimal))
    return strings


def _format_period(ordinal: int, frequency: str) -> str:
    """pandas stores a period as its distance from 1970."""
    if frequency == "Q":
        return f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}"
    if frequency in ("Y", "M", "D", "h", "s"):
        return str(np.array(ordinal).astype(f"datetime64[{frequency}]"))
    return f"{frequency} {ordinal}"


def format_values(values: pa.Array, decimal: str = ".") -> pa.StringArray:
    """Values of any type as strings. Numbers are written exactly."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind == pa.uuid():
            return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
        return format_values(values.storage)
    if pa.types.is_dictionary(kind):
        return format_values(values.dictionary_decode(), decimal)
    if pa.types.is_map(kind):
        return format_values(values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if is_list_type(kind):
        offsets = np.append(0, pc.list_value_length(values).fill_null(0).to_numpy().cumsum())
        elements = format_values(values.flatten()).fill_null("null")
        lists = pa.ListArray.from_arrays(offsets, elements, mask=values.is_null())
        return _concatenate("[", pc.binary_join(lists, ", "), "]")
    if pa.types.is_struct(kind):
        children = (format_values(child).fill_null("null") for child in values.flatten())
        entries = [
            _concatenate(f"{field.name}: ", child) for field, child in zip(kind, children, strict=True)
        ]
        text = _concatenate("{", pc.binary_join_element_wise(*entries, ", "), "}")
        return pc.if_else(values.is_null(), None, text)
    if "binary" in str(kind):
        escaped = [value if value is None else repr(value)[2:-1] for value in values.to_pylist()]
        return pa.array(escaped, pa.string())
    strings = values.cast(pa.string())
    if pa.types.is_duration(kind):
        return _concatenate(strings, f" {kind.unit}")
    if pa.types.is_floating(kind):
        strings = pc.if_else(
            pc.ascii_is_decimal(pc.ascii_ltrim(strings, "-")), _concatenate(strings, ".0"), strings
        )
    is_fractional = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return pc.replace_substring(strings, ".", decimal) if is_fractional and decimal != "." else strings


def _concatenate(*parts: pa.Array | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*parts, "")


def escape_fields(fields: pa.StringArray, separator: str, guard_formulas: bool) -> pa.StringArray:
    """Quotes the fields that need it, and prefixes an apostrophe to those that a spreadsheet would run.

    Arrow's CSV writer would quote every string.
    """
    special = f'"\r\n{separator}'
    # One match finds the few fields that the slower steps have to see.
    plain = rf"^(-[0-9]+([.{',' if separator != ',' else ''}][0-9]+)?|[0-9A-Za-z][^{special}]*|)$"
    is_suspect = pc.invert(pc.match_substring_regex(fields, plain))
    texts = fields.filter(is_suspect)
    if guard_formulas:
        is_number = pc.match_substring_regex(texts, f"^(?:{'|'.join(NUMBER_PATTERNS.values())})$")
        is_formula = pc.and_not(pc.match_substring_regex(texts, f"^{_FORMULA}"), is_number)
        texts = pc.if_else(is_formula, _concatenate("'", texts), texts)
    quoted = _concatenate('"', pc.replace_substring(texts, '"', '""'), '"')
    texts = pc.if_else(pc.match_substring_regex(texts, f"[{special}]"), quoted, texts)
    return pc.replace_with_mask(fields, is_suspect, texts) if len(texts) else fields


def remove_formula_guards(fields: pa.StringArray) -> pa.StringArray:
    return pc.replace_substring_regex(fields, f"^'({_FORMULA})", r"\1")
