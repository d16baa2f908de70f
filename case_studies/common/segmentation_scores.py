"""Score change points against several annotators, as van den Burg and Williams (2020) do.

A change is the position of the first row of a new stretch.
"""

from collections.abc import Collection, Iterable
from itertools import pairwise

import numpy as np
import pandas as pd

type Changes = Collection[int]


def by_annotator(annotations: pd.DataFrame) -> list[list[int]]:
    """Each annotator's changes, from one series' rows of `loaders.turing_series().annotations`."""
    return [
        marks.dropna().astype(int).tolist() for _, marks in annotations.groupby("annotator")["t"]
    ]


def covering(marked: Iterable[Changes], found: Changes, n_rows: int) -> float:
    """Each marked stretch's Jaccard index with its best match, averaged over rows and people."""

    def stretches(changes: Changes) -> list[set[int]]:
        return [set(range(*ends)) for ends in pairwise(sorted({0, *changes, n_rows}))]

    ours = stretches(found)
    covered = [
        sum(len(a) * max(len(a & b) / len(a | b) for b in ours) for a in stretches(changes))
        for changes in marked
    ]
    return float(np.mean(covered) / n_rows)


def f1(marked: Iterable[Changes], found: Changes, margin: int = 5) -> float:
    """Precision is against anyone's marks; recall is the mean over people. Row 0 is a change."""
    theirs, ours = [{0, *changes} for changes in marked], {0, *found}
    precision = _matches(set().union(*theirs), ours, margin) / len(ours)
    recall = np.mean([_matches(changes, ours, margin) / len(changes) for changes in theirs])
    return float(2 * precision * recall / (precision + recall))


def _matches(marked: set[int], found: set[int], margin: int) -> int:
    """Each mark in turn takes the nearest change within the margin that no other has taken."""
    free = set(found)
    for mark in sorted(marked):
        if near := [
            (abs(change - mark), change) for change in free if abs(change - mark) <= margin
        ]:
            free.remove(min(near)[1])
    return len(found) - len(free)
