"""A summary as text and as HTML."""

import html
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cvxrobust.inference.diagnostics import OUTLIER_CUTOFF

if TYPE_CHECKING:
    from cvxrobust.inference.summary import Summary

WIDTH = 88
MOST_LABELS = 40
MOST_ZEROS = 10


def as_text(title: str, summary: "Summary") -> str:
    """Return the summary for a terminal."""
    paragraphs = (textwrap.fill(text, WIDTH, subsequent_indent="  ") for text in _footer(summary))
    return "\n".join([title, *_header(summary), "", _cells(_shown(summary)).to_string(), "", *paragraphs]).rstrip()


def as_html(title: str, summary: "Summary") -> str:
    """Return the summary for a notebook. The classes keep MathJax from reading a name with ``$`` as mathematics."""
    header = "<br>".join([f"<strong>{html.escape(title)}</strong>", *map(html.escape, _header(summary))])
    with pd.option_context("display.max_colwidth", None):
        table = _cells(_shown(summary)).to_html(border=0)
    footer = "".join(f"<p>{html.escape(text)}</p>\n" for text in _footer(summary))
    return f'<div class="tex2jax_ignore mathjax_ignore">\n<p>{header}</p>\n{table}\n{footer}</div>'


def listing(labels: list[Any]) -> str:
    """Return the first few ``labels``, and the number of the others."""
    shown = ", ".join(map(str, labels[:MOST_LABELS]))
    return shown if len(labels) <= MOST_LABELS else f"{shown} and {len(labels) - MOST_LABELS:,} more"


def _header(summary: "Summary") -> list[str]:
    facts = [f"Rows: {summary.n_rows:,.0f}", f"Scale: {summary.scale:.4g}"]
    for name, value in (("R²", summary.r_squared), ("Adjusted R²", summary.adjusted_r_squared)):
        if np.isfinite(value):
            facts.append(f"{name}: {value:z.4f}")
    errors = f"Errors: {summary.method}"
    sources = ["a sign test"] if summary.sign_tested else []
    if len(df := summary.df[summary.table["p_value"].notna().to_numpy()].drop(summary.sign_tested)):
        span = " to ".join(f"{value:,.0f}" for value in np.unique(np.round([df.min(), df.max()])))
        sources.append(f"t with {span} degrees of freedom")
    if sources:
        errors += f"; {100 * summary.level:g}% intervals from {', or from '.join(sources)}"
    return ["   ".join(facts), errors]


def _shown(summary: "Summary") -> pd.DataFrame:
    """Return the table, without the rows that say only "0" if there are many, as after a lasso."""
    table = summary.table
    blank = (table["estimate"] == 0) & table["std_error"].isna()
    return table[~blank] if MOST_ZEROS < blank.sum() < len(table) else table


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    """Format each number by itself, since the coefficients may be in very different units."""
    cells = {}
    for name, values in table.dropna(axis=1, how="all").items():
        style = {"statistic": ".2f", "p_value": ".2g", "std_error": "#.4g"}.get(str(name), "#.5g")
        cells[name] = [
            "-" if np.isnan(value) else format(value, style).rstrip(".") if value else "0" for value in values
        ]
        if name == "p_value":
            cells[name] = ["<1e-16" if value < 1e-16 else cell for value, cell in zip(values, cells[name], strict=True)]
    return pd.DataFrame(cells, table.index)


def _footer(summary: "Summary") -> list[str]:
    hidden = len(summary.table) - len(_shown(summary))
    lines = [f"Not shown: {hidden:,} coefficients that are 0."] if hidden else []
    for kind, labels in (
        (f"Outliers (residual beyond {OUTLIER_CUTOFF:g} scales)", summary.outliers),
        ("Leverage points (far out in X)", summary.leverage_points),
    ):
        if labels:
            lines.append(f"{kind}, {'row' if len(labels) == 1 else 'worst first, rows'} {listing(labels)}.")
        elif labels is not None:
            lines.append(f"{kind}: none.")
    return [*lines, *(f"Note: {note}" for note in summary.notes)]
