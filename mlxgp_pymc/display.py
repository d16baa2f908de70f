"""How models and results look: in a terminal, in a notebook and in a figure.

Users' names pass through here, and always come out as the text that they typed.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from html import escape
from textwrap import indent
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Sections = Mapping[str, str | pd.DataFrame]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442", "#000000")
MARKERS = "os^DvP*X"
MAX_ROWS = 30


class Displayed(ABC):
    """Has one view, which is printed as text and shown in a notebook as HTML."""

    @abstractmethod
    def _view(self) -> tuple[str, Sections]:
        """A title, and text or a table under each heading."""

    def __repr__(self) -> str:
        return text_view(*self._view())

    def _repr_html_(self) -> str:
        return html_view(*self._view())


def colour(index: int) -> str:
    """The colour of the expert, class or series at `index`."""
    return COLOURS[index % len(COLOURS)]


def marker(index: int) -> str:
    """The marker that goes with `colour`."""
    return MARKERS[index % len(MARKERS)]


def plain(text: object) -> str:
    """`text` as a matplotlib label that is not read as mathematics or left out of a legend."""
    label = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + label if label.startswith("_") else label


def axes(ax: "Axes | None" = None, size: tuple[float, float] = (8.0, 4.0)) -> "Axes":
    """The caller's `ax`, or the axes of a new figure of `size` inches."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    _, new = plt.subplots(figsize=size, layout="constrained")
    new.spines[["top", "right"]].set_visible(False)
    return new


def text_view(title: str, sections: Sections) -> str:
    """A `__repr__`: the title, then each heading above its text or table."""
    parts = [title]
    for heading, body in sections.items():
        text = body if isinstance(body, str) else body.to_string(**_table_options(body))
        parts.append(f"{heading}\n{indent(text, '  ')}")
    return "\n\n".join(parts)


def html_view(title: str, sections: Sections) -> str:
    """A `_repr_html_` with the contents of `text_view`."""
    parts = [f"<p><strong>{escape(title)}</strong></p>"]
    for heading, body in sections.items():
        content = (
            f'<pre style="white-space: pre-wrap">{escape(body)}</pre>'
            if isinstance(body, str)
            else body.to_html(border=0, escape=True, **_table_options(body))
        )
        parts.append(f"<details open><summary>{escape(heading)}</summary>{content}</details>")
    # These classes stop Jupyter's MathJax from typesetting text between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table_options(table: pd.DataFrame) -> dict[str, Any]:
    numbered = isinstance(table.index, pd.RangeIndex) and table.index.name is None
    return {"index": not numbered, "max_rows": MAX_ROWS, "float_format": "{:.4g}".format}
