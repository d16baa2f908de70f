"""Which rows share a site, and the order of the sites."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data import tables
from mlxgp_pymc.logic.grounding.algebra import position_in, row_keys
from mlxgp_pymc.logic.grounding.types.domains import SiteDomain
from mlxgp_pymc.logic.grounding.types.scales import Labels, Scale
from mlxgp_pymc.mlxgp.gate.neighbours import Neighbourhood
from mlxgp_pymc.mlxgp.observations import read_inputs

NEW_ROWS = "the new rows"


class Sites:
    """The sites of the data, sorted by group and then by value, whatever the order of the rows.

    With several inputs and no `site` column each row is a site. These are sorted by their inputs,
    and written as the row's index label, or as its position if labels repeat.

    Attributes
    ----------
    of_row : (rows,)
    count
    group : (sites,)
        The series of each site.
    ordered
        Whether `t+1`, `first` and `last` mean anything.
    """

    def __init__(
        self,
        data: pd.DataFrame,
        x: Sequence[str],
        y: str,
        site: str | None = None,
        group: str | None = None,
    ) -> None:
        inputs = read_inputs(data, x)
        if not len(data):
            raise ValueError("The data have no rows.")
        if y in (site, group) or (group is not None and group in (site, *x)):
            raise ValueError("The group must be a column of its own, and the site cannot be y.")
        self.x, self.group_name = list(x), group
        self.column = site if site is not None or len(x) > 1 else x[0]
        groups = None
        series: Ints = np.zeros(len(data), np.int64)
        if group is not None:
            groups, series = _coded(_filled(data, group), drop_unused=True)

        if self.column is None:
            labels = data.index if _names_rows(data.index) else pd.RangeIndex(len(data))
            scale, values = _coded(pd.Series(labels))
            measured = tables.numbers(tables.column(data, y), allow_missing=True)
            # Rows at one place are ordered by y, but scrambled, or `near` would leak its size.
            scrambled = pd.util.hash_array(np.unique(measured, return_inverse=True)[1])
            self.of_row = np.argsort(np.lexsort([values, scrambled, *inputs.T[::-1], series]))
        else:
            cells = _filled(data, self.column) if site is not None else _inputs(data, self.column)
            scale, values = _coded(cells)
            self.of_row = np.unique_inverse(row_keys([series, values], len(data)))[1]
        first_row = np.unique(self.of_row, return_index=True)[1]
        self.count, self.group, self.ordered = (
            len(first_row),
            series[first_row],
            self.column is not None,
        )
        name = "site" if self.column is None else self.column
        self.domain = SiteDomain(
            name, scale, values[first_row], self.group, self.ordered, group, groups
        )
        self.points = _mean_inputs(inputs, self.of_row, first_row)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each site's group, if there are groups, and its value."""
        table = pd.DataFrame({self.domain.name: self.domain.labels(np.arange(self.count))})
        if self.domain.groups is not None:
            table.insert(0, self.group_name, self.domain.groups.values[self.group])
        return table

    @property
    def in_sequence(self) -> bool:
        """Whether the order says which sites are neighbours. An alphabetical one does not."""
        scale = self.domain.scale
        return self.ordered and not (isinstance(scale, Labels) and scale.sorted)

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        """The links of `near`, by the mean inputs of each site's rows."""
        return Neighbourhood(self.points, self.group)

    def group_codes(self, new: pd.DataFrame) -> Ints:
        """(rows,) the series of each new row; -1 for an unseen group."""
        if self.domain.groups is None:
            return np.zeros(len(new), np.int64)
        return self.domain.groups.codes(_filled(new, self.group_name, NEW_ROWS))

    def locate(self, new: pd.DataFrame) -> Ints:
        """(rows,) the site of each new row; -1 if it is not one of the data's."""
        series = self.group_codes(new)
        if self.column is None:
            return self._same_rows(new, series)
        ranks = self.ranks(new)
        codes = np.where(ranks % 1 == 0, ranks, -1).astype(np.int64)
        return self.domain.find(series, codes)

    def ranks(self, new: pd.DataFrame) -> Floats:
        """(rows,) where the value of each new row falls among the sites' values."""
        cells = _filled(new, self.column, NEW_ROWS)
        ranks = self.domain.scale.ranks(cells)
        example = self.domain.constant(0)
        tables.reject_rows(cells, np.isnan(ranks), f"is not the same kind of value as {example!r}")
        return ranks

    def _same_rows(self, new: pd.DataFrame, series: Ints) -> Ints:
        """A site with the same inputs: the one with the row's label, or else the only one."""
        both = np.concatenate([read_inputs(new, self.x, NEW_ROWS), self.points])
        columns = [np.concatenate([series, self.group]) + 1]
        keys = row_keys(columns + [np.unique_inverse(column)[1] for column in both.T], len(both))
        given, known = keys[: len(new)], keys[len(new) :]
        distinct, sites, counts = np.unique(known, return_index=True, return_counts=True)
        found = np.append(np.where(counts == 1, sites, -1), -1)[position_in(distinct, given)]
        if new.index.nlevels == 1 and (counts > 1).any():
            labels = self.domain.scale.codes(pd.Series(new.index))
            labelled = np.append(np.argsort(self.domain.value_codes), -1)[labels]
            found = np.where((labelled >= 0) & (known[labelled] == given), labelled, found)
        return found


def _names_rows(index: pd.Index) -> bool:
    if index.nlevels > 1 or index.hasnans or isinstance(index, pd.CategoricalIndex):
        return False
    return len(Scale.of(pd.Series(index))) == len(index)


def _filled(table: pd.DataFrame, name: Hashable, table_name: str = "the data") -> pd.Series:
    cells = tables.column(table, name, table_name)
    empty = tables.tidy(cells).isna().to_numpy()
    tables.reject_rows(cells, empty, "is missing, and every row needs a value here")
    return cells


def _inputs(data: pd.DataFrame, name: Hashable) -> pd.Series:
    """An input column as numbers or times, however it is stored."""
    cells = tables.tidy(tables.column(data, name))
    is_time = pd.api.types.infer_dtype(cells).startswith(("date", "timedelta"))
    return cells if is_time or cells.dtype.kind in "iufmM" else pd.Series(tables.numbers(cells))


def _coded(cells: pd.Series, *, drop_unused: bool = False) -> tuple[Scale, Ints]:
    if drop_unused and isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.cat.remove_unused_categories()
    scale = Scale.of(cells)
    codes = scale.codes(cells)
    tables.reject_rows(cells, codes < 0, "cannot be ordered with the rest of its column")
    return scale, codes


def _mean_inputs(inputs: Floats, of_row: Ints, first_row: Ints) -> Floats:
    """Exactly the common value where a site's rows agree."""
    offsets = inputs - inputs[first_row][of_row]
    sums = np.column_stack([np.bincount(of_row, column) for column in offsets.T])
    return inputs[first_row] + sums / np.bincount(of_row)[:, None]
