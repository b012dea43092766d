"""Formats user-supplied text for a terminal."""

import textwrap
from collections.abc import Sequence

LINE_WIDTH = 110


def escape_unprintable(text: str) -> str:
    """Returns `text`, or its `repr` if it contains line breaks or terminal escape sequences."""
    return text if text.isprintable() else repr(text)


def truncate_text(text: str, max_length: int) -> str:
    """Escapes `text` and elides its middle, because long names often differ only at one end."""
    text = escape_unprintable(text)
    if len(text) <= max_length:
        return text
    suffix_length = max_length // 3
    return f"{text[: max_length - suffix_length - 3]}...{text[-suffix_length:]}"


def format_list(items: Sequence[object], max_items: int) -> str:
    """Joins the first `max_items` items with commas, and appends the count of the others."""
    suffix = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(escape_unprintable(str(item)) for item in items[:max_items]) + suffix


def wrap_text(text: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def get_display_width(text: str) -> int:
    """Returns the number of terminal columns that `text` occupies."""
    if text.isascii() and text.isprintable():
        return len(text)
    import wcwidth  # Loading its Unicode tables would slow down the command's start.

    return wcwidth.width(text)
