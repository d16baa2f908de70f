"""Which rows share a site, and the order of the sites."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic.grounding import (
    Labels,
    Scale,
    SiteDomain,
    distinct_rows,
    position_in,
    row_keys,
    whole_ranks,
)


class Placement(NamedTuple):
    """Where new rows fall. Each entry has shape (rows,).

    Attributes
    ----------
    series, sites
        -1 for a group or a site that the data do not have.
    ranks
        Of each row's value among those of the sites; NaN if the sites have no order.
    """

    series: Ints
    sites: Ints
    ranks: Floats


class Sites:
    """The sites of the data, sorted by group and then by value, whatever the order of the rows.

    Attributes
    ----------
    x
        The input columns.
    domain
        The sites as rules know them.
    of_row : (rows,)
    count
    group : (sites,)
        The series of each site.
    ordered
        Whether `t+1`, `first` and `last` mean anything.
    points : (sites, inputs)
        The mean inputs of each site's rows.
    """

    def __init__(self, table: Table, x: Sequence[str], domain: SiteDomain, of_row: Ints) -> None:
        self.x, self.domain, self.of_row = list(x), domain, of_row
        self.count, self.group, self.ordered = domain.size, domain.series, domain.ordered
        self.points = _mean_inputs(self.inputs(table), of_row)

    @classmethod
    def of(
        cls, table: Table, x: Sequence[str], y: str, site: str | None, group: str | None
    ) -> "Sites":
        """The values of `site`, or else of the one input, or else the rows."""
        if not len(table):
            raise ValueError("The data have no rows.")
        if y in (site, group) or (group is not None and group in (site, *x)):
            raise ValueError("The group must be a column of its own, and the site cannot be y.")
        if site is not None:
            return cls.by_value(table, x, site, Scale.of(table[site].complete()), group)
        if len(x) == 1:
            return cls.by_value(table, x, x[0], Scale.of_quantities(table[x[0]].complete()), group)
        return cls.by_row(table, x, y, group)

    @classmethod
    def by_value(
        cls, table: Table, x: Sequence[str], column: str, scale: Scale, group: str | None
    ) -> "Sites":
        """A site for each value of `column`, which lies on `scale`, in each group."""
        (groups, series), values = _groups(table, group), _codes(scale, table[column])
        first, of_row = distinct_rows([series, values], len(table))
        domain = SiteDomain(column, scale, values[first], series[first], True, group, groups)
        return cls(table, x, domain, of_row)

    @classmethod
    def by_row(cls, table: Table, x: Sequence[str], y: str, group: str | None) -> "Sites":
        """A site for each row, sorted by its inputs.

        It is written as the row's index label, or as its position if labels repeat.
        """
        (groups, series), (scale, values) = _groups(table, group), _row_labels(table.frame.index)
        # Rows at one place are ordered by y, but scrambled, or `near` would leak its size.
        scrambled = pd.util.hash_array(np.unique(table[y].numbers, return_inverse=True)[1])
        rows = np.lexsort([values, scrambled, *(table[n].coordinates for n in x[::-1]), series])
        domain = SiteDomain("site", scale, values[rows], series[rows], False, group, groups)
        return cls(table, x, domain, np.argsort(rows))

    def to_state(self) -> dict[str, Any]:
        return {"x": self.x, "domain": self.domain.to_state(), "of_row": self.of_row}

    @classmethod
    def from_state(cls, table: Table, state: Mapping[str, Any]) -> "Sites":
        return cls(table, state["x"], SiteDomain.from_state(state["domain"]), state["of_row"])

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each site's group, if there are groups, and its value."""
        table = pd.DataFrame({self.domain.name: self.domain.labels(np.arange(self.count))})
        if self.domain.groups is not None:
            table.insert(0, self.domain.group_name, self.domain.groups.values[self.group])
        return table

    @property
    def in_sequence(self) -> bool:
        """Whether the order says which sites are neighbours. An alphabetical one does not."""
        scale = self.domain.scale
        return self.ordered and not (isinstance(scale, Labels) and scale.sorted)

    def inputs(self, rows: Table) -> Floats:
        """(rows, inputs)."""
        return np.column_stack([rows[name].coordinates for name in self.x])

    def group_codes(self, new: Table) -> Ints:
        """(rows,) the series of each new row; -1 for an unseen group."""
        if self.domain.groups is None:
            return np.zeros(len(new), np.int64)
        return self.domain.groups.codes(new[self.domain.group_name].complete())

    def locate(self, new: Table) -> Ints:
        """(rows,) the site of each new row; -1 if it is not one of the data's."""
        return self.place(new).sites

    def place(self, new: Table) -> Placement:
        series = self.group_codes(new)
        if not self.ordered:
            return Placement(series, self._same_rows(new, series), np.full(len(new), np.nan))
        column = new[self.domain.name].complete()
        ranks, example = self.domain.scale.ranks(column), self.domain.constant(0)
        column.reject(np.isnan(ranks), f"is not the same kind of value as {example!r}")
        return Placement(series, self.domain.find(series, whole_ranks(ranks)), ranks)

    def _same_rows(self, new: Table, series: Ints) -> Ints:
        """A site with the same inputs: the one with the row's label, or else the only one."""
        both = np.concatenate([self.inputs(new), self.points])
        columns = [np.concatenate([series, self.group]) + 1]
        keys = row_keys(columns + [np.unique_inverse(column)[1] for column in both.T], len(both))
        given, known = keys[: len(new)], keys[len(new) :]
        distinct, sites, counts = np.unique(known, return_index=True, return_counts=True)
        found = np.append(np.where(counts == 1, sites, -1), -1)[position_in(distinct, given)]
        if new.frame.index.nlevels == 1 and (counts > 1).any():
            labels = self.domain.scale.codes(Column(pd.Series(new.frame.index)))
            labelled = np.append(np.argsort(self.domain.value_codes), -1)[labels]
            found = np.where((labelled >= 0) & (known[labelled] == given), labelled, found)
        return found


def _groups(table: Table, group: str | None) -> tuple[Scale | None, Ints]:
    """The groups that have rows, and each row's."""
    if group is None:
        return None, np.zeros(len(table), np.int64)
    scale = Scale.of(table[group].complete())
    used, series = np.unique_inverse(_codes(scale, table[group]))
    # Only an ordered category lists values that no row has.
    return scale if len(used) == len(scale) else Labels(scale.values[used], sort=False), series


def _row_labels(index: pd.Index) -> tuple[Scale, Ints]:
    if index.nlevels == 1 and not index.hasnans and not isinstance(index, pd.CategoricalIndex):
        labels = Column(pd.Series(index))
        if len(scale := Scale.of(labels)) == len(index):
            return scale, _codes(scale, labels)
    positions = np.arange(len(index))
    return Scale(pd.Index(positions)), positions


def _codes(scale: Scale, column: Column) -> Ints:
    codes = scale.codes(column)
    column.reject(codes < 0, "cannot be ordered with the rest of its column")
    return codes


def _mean_inputs(inputs: Floats, of_row: Ints) -> Floats:
    """Exactly the common value where a site's rows agree."""
    firsts = np.empty((of_row.max() + 1, inputs.shape[1]))
    firsts[of_row[::-1]] = inputs[::-1]
    sums = np.column_stack([np.bincount(of_row, column) for column in (inputs - firsts[of_row]).T])
    return firsts + sums / np.bincount(of_row)[:, None]
