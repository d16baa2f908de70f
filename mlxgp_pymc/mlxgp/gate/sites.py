"""Which rows share a site, and the order of the sites."""

from collections.abc import Hashable, Mapping, Sequence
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

# A spacing is a gap if it exceeds the median by this many median absolute deviations.
GAP_DEVIATIONS = 10


class Placement(NamedTuple):
    """Where new rows fall. Each entry has shape (rows,).

    Attributes
    ----------
    series, sites
        -1 for a group or a site that the data do not have.
    positions
        The row's site, or the one that it goes in front of.
    ranks, numbers
        Of each row's value among those of the sites, and as rules compare it; NaN with no order.
    steps
        The usual spacing of the row's series; 0 if it has none.
    """

    series: Ints
    sites: Ints
    positions: Ints
    ranks: Floats
    numbers: Floats
    steps: Floats

    def take(self, rows: Ints) -> "Placement":
        return Placement(*(entry[rows] for entry in self))  # type: ignore[arg-type]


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
        self.points = _mean_inputs(table.coordinates(x), of_row)

    @classmethod
    def of(
        cls, table: Table, x: Sequence[str], y: Sequence[str], site: str | None, group: str | None
    ) -> "Sites":
        """The values of `site`, or else of the one input, or else the rows."""
        if not len(table):
            raise ValueError("The data have no rows.")
        for role, name in (("site", site), ("group", group)):
            if not isinstance(name, Hashable):
                raise TypeError(f"{role}= takes the name of one column, not {name!r}.")
        if site in y or group in y or (group is not None and group in (site, *x)):
            raise ValueError("The group must be a column of its own, and the site cannot be y.")
        if site is not None:
            return cls.by_value(table, x, site, Scale.of(table[site].complete()), group)
        if len(x) == 1:
            return cls.by_value(table, x, x[0], Scale.of_quantities(table[x[0]].complete()), group)
        return cls.by_row(table, x, y, group)

    @classmethod
    def by_value(
        cls, table: Table, x: Sequence[str], column: Hashable, scale: Scale, group: Hashable
    ) -> "Sites":
        """A site for each value of `column`, which lies on `scale`, in each group."""
        (groups, series), values = _groups(table, group), _codes(scale, table[column])
        first, of_row = distinct_rows([series, values], len(table))
        domain = SiteDomain(column, scale, values[first], series[first], True, group, groups)
        return cls(table, x, domain, of_row)

    @classmethod
    def by_row(cls, table: Table, x: Sequence[str], y: Sequence[str], group: Hashable) -> "Sites":
        """A site for each row, sorted by its inputs.

        It is written as the row's index label, or as its position if labels repeat.
        """
        (groups, series), (scale, values) = _groups(table, group), _row_labels(table.frame.index)
        # Rows at one place are ordered by y, but scrambled, or `near` would leak its size.
        cells = (_measurements(table[name]) for name in y)
        scrambled = (pd.util.hash_array(np.unique(own, return_inverse=True)[1]) for own in cells)
        rows = np.lexsort([values, *scrambled, *(table[n].coordinates for n in x[::-1]), series])
        domain = SiteDomain("site", scale, values[rows], series[rows], False, group, groups)
        return cls(table, x, domain, np.argsort(rows))

    def like(self, table: Table, y: Sequence[str]) -> "Sites":
        """The sites of other rows, which are made in the same way."""
        name, group = self.domain.name, self.domain.group_name
        if not self.ordered:
            return Sites.by_row(table, self.x, y, group)
        read = Scale.of_quantities if self.has_distances else Scale.of
        return Sites.by_value(table, self.x, name, read(table[name].complete()), group)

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

    @property
    def has_distances(self) -> bool:
        """Whether the values of the sites are numbers or times."""
        return self.ordered and not isinstance(self.domain.scale, Labels)

    def group_codes(self, new: Table) -> Ints:
        """(rows,) the series of each new row; -1 for an unseen group."""
        if self.domain.groups is None:
            return np.zeros(len(new), np.int64)
        return self.domain.groups.codes(new[self.domain.group_name].complete())

    def locate(self, new: Table) -> Ints:
        """(rows,) the site of each new row; -1 if it is not one of the data's."""
        return self.place(new).sites

    def place(self, new: Table) -> Placement:
        domain, series = self.domain, self.group_codes(new)
        if self.ordered:
            column = new[domain.name].complete()
            ranks, numbers = domain.scale.ranks(column), domain.scale.numbers_of(column)
            column.reject(
                np.isnan(ranks), f"is not the same kind of value as {domain.constant(0)!r}"
            )
            sites = domain.find(series, whole_ranks(ranks))
            positions = domain.position(series, ranks)
        else:
            ranks = numbers = np.full(len(new), np.nan)
            sites, positions = self._same_rows(new, series), domain.starts[series]
        positions = np.where(series < 0, self.count, np.where(sites < 0, positions, sites))
        return Placement(series, sites, positions, ranks, numbers, self._spacing[0][series])

    def numbers_around(self, placed: Placement) -> Floats:
        """(rows, 2) of the site before each row's position, and of the one at it; NaN if none."""
        around = placed.positions[:, None] + np.array([-1, 0])
        exists = np.append(self.group, -2)[around] == placed.series[:, None]
        return np.where(exists, np.append(self.domain.numbers, 0)[around], np.nan)

    def steps_between(self, placed: Placement) -> Ints:
        """(rows, 2) how many sites the usual spacing would put between each row and the site
        before it, and after it. There are some only beyond the ends of a series, and in its gaps.
        """
        distances = abs(self.numbers_around(placed) - placed.numbers[:, None])
        is_ordinary = distances.sum(axis=1) <= self._spacing[1][placed.series]
        is_far = ~is_ordinary & (placed.sites < 0) & (placed.steps > 0)
        counted = (distances > 0) & is_far[:, None]
        steps = np.divide(distances, placed.steps[:, None], np.zeros(counted.shape), where=counted)
        return np.clip(steps - 0.5, 0, 2**60).astype(np.int64)

    @cached_property
    def _spacing(self) -> tuple[Floats, Floats]:
        """(series,) the median distance from a site to the next, and the longest that is no gap.

        A series of one site has the median of the others.
        """
        within, count = np.flatnonzero(np.diff(self.group) == 0), self.domain.series_count
        if not (self.has_distances and len(within)):
            return np.zeros(count), np.zeros(count)
        spacings, series = np.diff(self.domain.numbers)[within], self.group[within]

        def medians(values: Floats) -> Floats:
            found = np.full(count, np.median(values))
            if count > 1:
                found[np.unique(series)] = pd.Series(values).groupby(series).median()
            return found

        usual = medians(spacings)
        return usual, usual + GAP_DEVIATIONS * medians(abs(spacings - usual[series]))

    def _same_rows(self, new: Table, series: Ints) -> Ints:
        """A site with the same inputs: the one with the row's label, or else the only one."""
        both = np.concatenate([new.coordinates(self.x), self.points])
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


def _measurements(column: Column) -> Floats:
    is_text = column.cells.dtype.kind not in "iuf"
    return column.truths if is_text and column.holds_truths else column.numbers


def _groups(table: Table, group: Hashable) -> tuple[Scale | None, Ints]:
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
