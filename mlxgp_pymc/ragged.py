"""Rows of different lengths, stored end to end with the position where each starts."""

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints


def starts_of(lengths: Ints) -> Ints:
    """(rows + 1,) the start of each row, then the total length."""
    starts = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def rows_of(starts: Ints) -> Ints:
    """The row of each item."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def ranges(firsts: Ints, lengths: Ints) -> Ints:
    """The ranges `first, ..., first + length - 1`, end to end."""
    starts = starts_of(lengths)
    return np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])


def runs(firsts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """The row of each item of `ranges`, and those items."""
    return np.repeat(np.arange(len(lengths)), lengths), ranges(firsts, lengths)


def run_starts(labels: Ints, series: Ints) -> Ints:
    """(runs + 1,) where each run of one label within one series starts."""
    changes = (np.diff(labels) != 0) | (np.diff(series) != 0)
    return np.concatenate([[0], 1 + np.flatnonzero(changes), [len(labels)]])


def items_of(starts: Ints, rows: Ints) -> Ints:
    """The positions of the items of the chosen rows."""
    return ranges(starts[rows], starts[rows + 1] - starts[rows])


def grouped(labels: Ints, count: int) -> tuple[Ints, Ints]:
    """One row for each of `count` labels, listing where it occurs: (starts, positions)."""
    return starts_of(np.bincount(labels, minlength=count)), np.argsort(labels, kind="stable")


def split_by(labels: Ints) -> list[Ints]:
    """The positions of each distinct label, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


def reduce_rows[Values: (Ints, Floats)](
    operation: np.ufunc, values: Values, starts: Ints, empty: float
) -> Values:
    """Reduce each row to one value, which is `empty` for a row with no items."""
    reduced = np.full(len(starts) - 1, empty, dtype=values.dtype)
    filled = starts[1:] > starts[:-1]
    reduced[filled] = operation.reduceat(values, starts[:-1][filled])
    return reduced


def softmax_rows(logs: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """Each row as probabilities, and the log of its normaliser. No row may be all -inf."""
    lengths = np.diff(starts)
    peaks = reduce_rows(np.maximum, logs, starts, 0.0)
    scaled = np.exp(logs - np.repeat(peaks, lengths))
    totals = reduce_rows(np.add, scaled, starts, 1.0)
    return scaled / np.repeat(totals, lengths), peaks + np.log(totals)


def normalise_rows(values: Floats, starts: Ints) -> Floats:
    """Each row divided by its sum."""
    return values / np.repeat(reduce_rows(np.add, values, starts, 1.0), np.diff(starts))


def argmax_rows(values: Floats, starts: Ints) -> Ints:
    """The place, within each row, of its first largest value."""
    peaks = np.repeat(reduce_rows(np.maximum, values, starts, 0.0), np.diff(starts))
    places = np.where(values == peaks, np.arange(len(values)), len(values))
    return reduce_rows(np.minimum, places, starts, 0) - starts[:-1]
