"""One spelling for each constant, whether it comes from text or from a table."""

import datetime
import difflib
import math
import re
import unicodedata

import numpy as np
import pandas as pd

type Value = str | int | float

PLAIN_NAME = r"[^\W\d]\w*'*"
NAME = r"[^\W\d][\w']*+(?:[-.:]\w[\w']*+)*+"  # as in Stop-Motion, Kid's and cup.n.01
STRING = r"""(?<!\\)"(?:[^"\\\n]|\\.)*"|(?<![\w'])'[^'\n]*'"""
DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?)?"
# Leading zeros make a label, as in 007, and so do more digits than any number needs.
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,40})")
_DECIMAL = re.compile(
    r"[-+]?(?:(?:0|[1-9][0-9]{0,40})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
)


def canonical(value: object) -> Value:
    """The constant that `value` spells: 3, 3.0 and "3" are the same one."""
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating):
        is_whole = float(value).is_integer() and abs(float(value)) < 2**63
        return int(value) if is_whole else float(str(value))
    if isinstance(value, datetime.date | np.datetime64):
        return pd.Timestamp(value).isoformat().removesuffix("T00:00:00")
    text = unicodedata.normalize("NFC", str(value)).strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return canonical(float(text))
    return text


def natural_order(value: Value) -> tuple[bool, list[Value]]:
    """A sort key that puts numbers first, and T2 before T10."""
    if not isinstance(value, str):
        return False, [value]
    return True, [re.sub("[0-9]+", lambda digits: digits[0].zfill(24), value), value]


def resembles(name: str, others: list[str]) -> bool:
    """Whether `name` looks like a slip for another. Names that differ by a number do not."""
    stem = name.rstrip("0123456789")
    rivals = [other.casefold() for other in others if other.rstrip("0123456789") != stem]
    return len(name) > 2 and bool(difflib.get_close_matches(name.casefold(), rivals, cutoff=0.8))


def read_constant(token: str) -> Value:
    """The constant written as `token`, with or without quotes."""
    if token[0] == '"':
        return canonical(re.sub(r"\\(.)", r"\1", token[1:-1]))
    return canonical(token[1:-1] if token[0] == "'" else token)


def write_constant(value: Value, *, lower_case: bool = False) -> str:
    """`value` as rule text: quoted, unless it is a number or a name that starts in that case."""
    if not isinstance(value, str):
        return repr(value)
    in_case = value[:1].islower() if lower_case else value[:1].isupper()
    reserved = value.lower() in {"exist", "exists", "forall", "inf", "infinity", "v"}
    if in_case and not reserved and re.fullmatch(PLAIN_NAME, value):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
