"""Renders the report of a description as text for a terminal, or as HTML for a notebook."""

import textwrap
from collections.abc import Iterator, Sequence
from html import escape

from .._text import LINE_WIDTH, get_display_width, wrap_text
from .content import Report

_COLUMN_SEPARATOR = "  "


def render_text(report: Report) -> str:
    blocks = [
        [report.title],
        _render_cluster_table(report.cluster_table),
        *_iter_blocks(report.profile_table),
    ]
    if report.notes:
        blocks.append([wrap_text(note) for note in report.notes])
    return "\n\n".join("\n".join(block) for block in blocks)


def _pad_column(fields: Sequence[str], *, aligns_left: bool = False) -> list[str]:
    width = max(map(get_display_width, fields))
    paddings = [" " * (width - get_display_width(field)) for field in fields]
    return [
        field + padding if aligns_left else padding + field
        for field, padding in zip(fields, paddings, strict=True)
    ]


def _join_columns(columns: Sequence[Sequence[str]]) -> list[str]:
    return [_COLUMN_SEPARATOR.join(row) for row in zip(*columns, strict=True)]


def _render_cluster_table(rows: list[list[str]]) -> list[str]:
    """Returns the lines of a table whose last column is wrapped."""
    *columns, summaries = zip(*rows, strict=True)
    prefixes = _join_columns([_pad_column(column) for column in columns])
    lines = []
    for prefix, summary in zip(prefixes, summaries, strict=True):
        indent = " " * get_display_width(prefix) + _COLUMN_SEPARATOR
        first, *rest = textwrap.wrap(summary, LINE_WIDTH - len(indent), break_on_hyphens=False)
        lines += [prefix + _COLUMN_SEPARATOR + first, *(indent + line for line in rest)]
    return lines


def _iter_blocks(rows: list[list[str]]) -> Iterator[list[str]]:
    """Yields blocks of as many clusters as fit in a line. Each repeats the names and the overall column."""
    names, overall, *clusters = zip(*rows, strict=True)
    block = prefixes = _join_columns([_pad_column(names, aligns_left=True), _pad_column(overall)])
    for cluster in map(_pad_column, clusters):
        if (
            block is not prefixes
            and get_display_width(block[0] + _COLUMN_SEPARATOR + cluster[0]) > LINE_WIDTH
        ):
            yield block
            block = prefixes
        block = _join_columns([block, cluster])
    yield block


def render_html(report: Report) -> str:
    tables = _render_html_table(report.cluster_table, text_column=3)
    tables += _render_html_table(report.profile_table, text_column=0)
    notes = "".join(f"<p>{escape(note)}</p>" for note in report.notes)
    # The classes keep MathJax 2 and 3 from parsing "$ in, $ out" as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x: auto">'
        f"<p>{escape(report.title)}</p>{tables}{notes}</div>"
    )


def _render_html_table(rows: list[list[str]], text_column: int) -> str:
    """Aligns the column at index `text_column` to the left, and the others to the right."""

    def render_row(row: list[str], tag: str) -> str:
        alignments = ["left" if index == text_column else "right" for index in range(len(row))]
        elements = (
            f'<{tag} style="text-align: {alignment}">{escape(field)}</{tag}>'
            for field, alignment in zip(row, alignments, strict=True)
        )
        return f"<tr>{''.join(elements)}</tr>"

    body = "".join(render_row(row, "td") for row in rows[1:])
    return f"<table><thead>{render_row(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"
