"""What cross-validation needs of each model: its observations, and a fit without some of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlxgp_pymc import tables
from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.mlxgp.model import MLxGP
from mlxgp_pymc.mrgp import MRGP

INTERVAL = ("mean", "lower", "upper")


class HeldOut(NamedTuple):
    """One fold's predictions by column, and how its fit went."""

    columns: dict[str, Any]
    converged: bool
    seconds: float


@dataclass(frozen=True)
class Regression:
    """The `y` of an MLxGP. A hidden row keeps its place in the rules, and its evidence."""

    model: MLxGP
    truth: str | None

    @property
    def table(self) -> pd.DataFrame:
        """The rows that `folds` and `by` refer to."""
        return self.model.data

    @property
    def scored(self) -> Bools:
        """Which rows of `table` have a value to hold out."""
        return self.model.observations.observed

    @property
    def strata(self) -> Ints:
        return np.zeros(len(self.table), int)

    @property
    def order(self) -> Ints:
        return self.model.observations.site

    @property
    def groups(self) -> Ints | None:
        return None if self.model.group is None else self.model.observations.group

    def known(self) -> pd.DataFrame:
        """What the predictions are scored against."""
        known = pd.DataFrame({"observed": self.model.observations.y}, self.table.index)
        if self.truth is None:
            return known
        cells, experts = (
            tables.tidy(tables.column(self.table, self.truth)),
            list(self.model.experts),
        )
        unknown = ~cells.isin(experts).to_numpy() & self.scored
        tables.reject_rows(cells, unknown, f"is not one of the experts {experts}")
        return known.assign(truth=cells.to_numpy())

    def hold_out(self, hidden: Bools, level: float, options: dict[str, Any]) -> HeldOut:
        result, rows = self.model.with_rows_hidden(hidden).fit(**options), self.table[hidden]
        predicted = result.predict(rows, level=level)
        columns = {name: predicted[name].to_numpy() for name in INTERVAL}
        columns["log_density"] = result.log_density(rows).to_numpy()
        if self.truth is not None:
            experts, weights = pd.Index(self.model.experts), predicted["weight"].to_numpy()
            true = experts.get_indexer(pd.Index(tables.tidy(rows[self.truth])))
            columns["expert"] = experts[weights.argmax(axis=1)].to_numpy()
            columns["truth_probability"] = weights[np.arange(len(rows)), true]
        return HeldOut(columns, result.converged, result.seconds)


@dataclass(frozen=True)
class Relational:
    """One target of an MRGP. The kernels are rebuilt without the hidden values."""

    model: MRGP
    target: str
    table: pd.DataFrame
    groups = None

    @property
    def scored(self) -> Bools:
        return np.ones(len(self.table), bool)

    @property
    def strata(self) -> Ints:
        target = self.model.part(self.target).target
        return np.zeros(len(target.y), int) if target.is_real else target.y.astype(int)

    @property
    def order(self) -> Ints:
        return np.arange(len(self.table))

    def known(self) -> pd.DataFrame:
        known = self.table.rename(columns={"value": "observed"})
        is_binary = self.model.part(self.target).target.facts.kind == "binary"
        return known.assign(is_true=self.strata == 1) if is_binary else known

    def hold_out(self, hidden: Bools, level: float, options: dict[str, Any]) -> HeldOut:
        result, rows = (
            self.model.with_hidden(self.target, hidden).fit(**options),
            self.table[hidden],
        )
        predicted = result.predict(self.target, rows, level=level)
        facts = self.model.part(self.target).target.facts
        if facts.kind == "real":
            columns = {name: predicted[name].to_numpy() for name in INTERVAL}
        else:
            p = predicted["probability"].to_numpy()
            by_class = np.column_stack([1 - p, p]) if p.ndim == 1 else p
            columns = {"predicted": facts.decoded(by_class.argmax(axis=1).astype(float))}
            if facts.kind == "binary":
                columns["probability"] = by_class[:, 1]
        columns["log_density"] = result.log_density(self.target, rows).to_numpy()
        return HeldOut(columns, result.converged, result.seconds)


type Task = Regression | Relational


def task_of(model: object, target: str | None, truth: str | None) -> Task:
    """Check that the arguments suit the kind of model."""
    if isinstance(model, MLxGP):
        if target not in (None, model.y):
            raise ValueError(f"An MLxGP predicts {model.y!r}, not {target!r}. Did you mean folds=?")
        return Regression(model, truth)
    if isinstance(model, MRGP):
        if truth is not None:
            raise ValueError("truth= names the true experts of an MLxGP. An MRGP has none.")
        name = model.part(target).target.name
        return Relational(model, name, model.observations(name))
    raise TypeError(f"Pass an MLxGP or an MRGP, not a {type(model).__name__}.")
