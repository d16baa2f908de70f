"""An MkDocs hook that typesets formulas when the site is built, so that pages need no scripts."""

import html
import re

from latex2mathml.converter import convert

FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)


def on_page_content(page_html: str, **_: object) -> str:
    """Replace each formula that `pymdownx.arithmatex` found with MathML."""
    return FORMULA.sub(_typeset, page_html)


def _typeset(formula: re.Match[str]) -> str:
    latex = html.unescape(formula[2]).replace("{aligned}", "{align*}")
    return convert(latex, display="block" if formula[1] == "div" else "inline")
