"""Numbers, sites and lists as they are said in a sentence."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

IN_SECONDS = " (times in seconds)"
SECONDS = {"years": 31_557_600, "days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence offering the known name nearest to a mistyped one; empty if none is near."""
    spellings = {str(option).strip().casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), spellings, n=1, cutoff=0.5)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def percent(probability: float) -> str:
    """A probability that never rounds to certainty unless it is certain."""
    if 0 < probability < 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= probability < 1 else f"{probability:.0%}"


def amount(number: float, resolution: float = np.inf) -> str:
    """`number` to two significant digits, or to those of a finer `resolution`."""
    step = min(abs(number), resolution) or 1.0
    if not 1e-5 < step < 1e12:
        return f"{number:.3g}"
    decimals = 1 - int(np.floor(np.log10(step)))
    return f"{round(number, decimals):,.{max(decimals, 0)}f}"


def duration(seconds: float) -> str:
    """In the largest unit of which there are two or more."""
    unit = next((unit for unit, size in SECONDS.items() if seconds >= 2 * size), "seconds")
    return f"{amount(seconds / SECONDS[unit])} {unit}"


def label(value: Any) -> str:
    """A site, or another constant, as the data has it."""
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return str(value.date())
    if isinstance(value, float | np.floating):
        return f"{value:.6g}" if abs(float(value)) < 1000 else f"{value:.13g}"
    return str(value)


def listed(parts: Sequence[str]) -> str:
    """ "A", "A and B", or "A, B and C"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
