"""What cross-validation needs of a model: its observations, and a fit without some of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from mlxgp_pymc.arrays import Bools, Ints

INTERVAL = ("mean", "lower", "upper")


class HeldOut(NamedTuple):
    """One fold's predictions by column, and how its fit went."""

    columns: dict[str, Any]
    converged: bool
    seconds: float


@dataclass(frozen=True)
class Task:
    """Observations to hide and predict. Each array has an entry for each row of `table`.

    Attributes
    ----------
    table
        The rows that `folds` and `by` refer to.
    known
        What the predictions are scored against: `observed`, and any columns that `measures` reads.
    scored
        Which rows have a value to hold out.
    strata, order, groups
        What random, blocked and grouped folds follow by default.
    hold_out
        Takes a mask of rows, the intervals' `level` and `options` for `fit`. It fits without
        those rows, and predicts them.
    """

    table: pd.DataFrame
    known: pd.DataFrame
    scored: Bools
    strata: Ints
    order: Ints
    groups: Ints | None
    hold_out: Callable[..., HeldOut]
