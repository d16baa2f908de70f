"""Deal observations into folds. Each function gives the fold of each observation, from 0."""

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.data.column import Column


def random(strata: Ints, count: int, rng: np.random.Generator) -> Ints:
    """Folds of equal size, each with an equal share of each stratum."""
    _require_enough(len(strata), "observations", count)
    shuffled = rng.permutation(len(strata))
    dealt = shuffled[np.argsort(strata[shuffled], kind="stable")]
    return np.argsort(dealt) % count


def blocked(order: Column, count: int) -> Ints:
    """Consecutive stretches of the distinct values of `order`. Ties stay together."""
    ranks, distinct = _codes(order)
    _require_enough(distinct, "distinct values", count)
    return ranks * count // distinct


def grouped(groups: Column, count: int | None) -> Ints:
    """Whole groups, largest first, each into the emptiest fold. With no `count`, up to ten."""
    codes, distinct = _codes(groups)
    count = count or int(np.clip(distinct, 2, 10))
    _require_enough(distinct, "groups", count)
    sizes, filled, fold = np.bincount(codes), np.zeros(count, int), np.empty(distinct, int)
    for group in np.argsort(-sizes, kind="stable"):
        fold[group] = filled.argmin()
        filled[fold[group]] += sizes[group]
    return fold[codes]


def given(labels: Column) -> Ints:
    """The user's own folds, numbered in the sorted order of their labels."""
    codes, distinct = _codes(labels)
    _require_enough(distinct, "fold labels", 2)
    return codes


def _codes(values: Column) -> tuple[Ints, int]:
    codes, distinct = pd.factorize(values.cells, sort=True)
    values.reject(codes < 0, "is missing, so the row belongs to no fold")
    return codes, len(distinct)


def _require_enough(found: int, things: str, count: int) -> None:
    if found < count:
        raise ValueError(f"{count} folds need at least {count} {things}, not {found}.")
