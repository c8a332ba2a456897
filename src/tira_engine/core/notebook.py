"""The small HTML tables that a notebook shows for a bag, a result and their parts."""

from collections.abc import Iterable
from html import escape

_CELL = 'style="text-align: left; vertical-align: top"'


def html_table(title: str, rows: Iterable[tuple[str, str]]) -> str:
    """A titled table of headings and values. All of it is escaped, since names come from users."""
    body = "".join(
        f"<tr><th {_CELL}>{escape(heading)}</th><td {_CELL}>{escape(value)}</td></tr>"
        for heading, value in rows
    )
    head = f'<tr><th colspan="2" {_CELL}>{escape(title)}</th></tr>'
    # The classes keep Jupyter from typesetting what lies between two dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead>'
        f"<tbody>{body}</tbody></table>"
    )
