"""Turn a table of attributes into the inputs of kernels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.column import Column, InputKind
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.mrgp.matrices import Matrix, dense, leading_directions, squared_norms, unit_rows
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.resources import require_memory

MANY_RARE_COLUMNS = 50
MOST_TOPICS, TOPIC_NUMBERS = 384, 6_000_000
NUMBER_LIKE = r"[-+$€£]?\s*\d[\d\s.,']*\s*[%$€£]?"
DATE_LIKE = r"\d{1,4}[-/](?:\d\d?|[A-Za-z]{3})[-/]\d{1,4}(?:[T ]\d\d?:.*)?"

type Levels = dict[Any, pd.Index | None]


@record
@dataclass(eq=False)
class AttributeEncoder:
    """How the first table of an entity type, and any later one, becomes d columns of numbers.

    Numbers stay one column, and a category becomes one column for each value seen twice or more.
    When many columns are mostly zero, they are taken as counts (of words, say) and stay sparse.

    Attributes
    ----------
    levels, kinds
        By column: its categories, or else None and whether it holds numbers or dates.
    is_count : (d,)
    rarity
        The inverse document frequency of each count.
    has_gaps, centre, spread
        Of each other column.
    topic_map
        The matrix and shift of latent semantic analysis (Deerwester et al. 1990). The first table
        sets it, if a kernel needs its topics.
    """

    title: str
    levels: Levels
    kinds: dict[Any, InputKind]
    is_count: Bools
    rarity: Floats
    has_gaps: Bools
    centre: Floats
    spread: Floats
    topic_map: tuple[Floats, Floats] | None = None

    @property
    def origins(self) -> Ints:
        """The table's column behind each of `EncodedAttributes.attributes`, flags apart."""
        columns = np.repeat(np.arange(len(self.levels)), _widths(self.levels))
        return columns[~self.is_count][np.isfinite(self.spread)]

    def encode(self, table: Table) -> "EncodedAttributes":
        """The attributes of `table`, which has the columns of the first one."""
        # Dates and numbers are both encoded as floats, so a mix-up would go unnoticed.
        for name, kind in self.kinds.items():
            if kind != "numbers" or table[name].given.dtype.kind not in "biuf":
                table[name].take(~table[name].missing).require_kind(kind)
        return EncodedAttributes(self, sparse.csr_array(_coded(table, self.levels)))


def encode(table: Table) -> "EncodedAttributes":
    """The attributes of the first table of an entity type, with the encoder that it sets."""
    levels = {name: _levels(table[name]) for name in table.frame.columns}
    kinds = {n: kind for n in levels if levels[n] is None and (kind := _kind(table[n]))}
    coded = _coded(table, levels)
    is_count = _counts(coded, levels)
    rarity = 1 + np.log((1 + len(table)) / (1 + (coded[:, is_count] > 0).sum(axis=0)))
    plain = pd.DataFrame(coded[:, ~is_count].toarray())
    has_gaps = plain.isna().any().to_numpy(bool) & plain.notna().any().to_numpy(bool)
    centre = plain.mean().fillna(0).to_numpy(float)
    # Two standard deviations put a number on the scale of an indicator (Gelman 2008).
    span = (plain.max() - plain.min()).where(plain.nunique() <= 2, 2 * plain.std(ddof=0))
    spread = span.where(span > 0, np.inf).to_numpy(float)
    summaries = is_count, rarity, has_gaps, centre, spread
    encoder = AttributeEncoder(table.title, levels, kinds, *summaries)
    return EncodedAttributes(encoder, sparse.csr_array(coded))


def _widths(levels: Levels) -> Ints:
    return np.array([1 if found is None else len(found) for found in levels.values()], int)


def _coded(table: Table, levels: Levels) -> sparse.csc_array:
    """(n, d) in the table's units and column order, with NaN for a missing number."""
    rows: list[Ints] = [np.empty(0, int)]
    cells: list[Floats] = [np.empty(0)]
    for name, categories in levels.items():
        if categories is None:
            found = [_nonzero_numbers(table[name])]
        else:
            codes = categories.get_indexer(pd.Index(table[name].cells.astype(str)))
            members = pd.Series(codes).groupby(codes).indices
            places = [np.array(members.get(level, []), int) for level in range(len(categories))]
            found = [(place, np.ones(len(place))) for place in places]
        rows += [place for place, _ in found]
        cells += [cell for _, cell in found]
    ends = np.cumsum([len(place) for place in rows])
    shape = (len(table), len(ends) - 1)
    return sparse.csc_array((np.concatenate(cells), np.concatenate(rows), ends), shape)


@record
@dataclass(frozen=True, eq=False)
class EncodedAttributes:
    """The encoded attributes of n entities. Each property is an (n, ...) input for kernels."""

    encoder: AttributeEncoder
    coded: sparse.csr_array

    @cached_property
    def attributes(self) -> Floats:
        """Standardised columns, where a missing number is the mean and raises a flag."""
        encoder = self.encoder
        plain = self.coded[:, ~encoder.is_count].toarray()
        standard = np.nan_to_num((plain - encoder.centre) / encoder.spread)
        flags = 0.5 * np.isnan(plain[:, encoder.has_gaps])
        return np.hstack([standard[:, np.isfinite(encoder.spread)], flags])

    @cached_property
    def counts(self) -> Matrix:
        """The sparse columns, weighted by tf-idf, in rows of length 1."""
        counts = sparse.csr_array(self.coded[:, self.encoder.is_count])
        counts.data = np.log1p(np.nan_to_num(counts.data)) * self.encoder.rarity[counts.indices]
        return unit_rows(counts)

    @cached_property
    def topics(self) -> Floats:
        """A dense, denoised summary of `counts`, in rows of length 1. An empty row stays zero."""
        if not self.encoder.is_count.any():
            return np.empty((self.coded.shape[0], 0))
        if self.encoder.topic_map is None:
            self.encoder.topic_map = _topic_map(self.counts)
        matrix, shift = self.encoder.topic_map
        is_filled = squared_norms(self.counts) > 0
        return unit_rows(self.counts @ matrix - shift) * is_filled[:, None]

    @property
    def size(self) -> int:
        """How many values there are, besides counts of zero."""
        return self.attributes.size + self.counts.size

    @property
    def standardised(self) -> Floats:
        """`attributes` and `counts` side by side."""
        self._require_dense()
        return np.hstack([self.attributes, dense(self.counts)])

    @property
    def original(self) -> Floats:
        """Every column in its own units and order, where a missing number is the mean."""
        self._require_dense()
        filler = np.zeros(self.coded.shape[1])
        filler[~self.encoder.is_count] = self.encoder.centre
        coded = self.coded.toarray()
        return np.where(np.isnan(coded), filler, coded)

    def _require_dense(self) -> None:
        require_memory(
            24.0 * self.coded.shape[0] * self.coded.shape[1],
            f"A kernel on all attributes of {self.encoder.title}",
            'The default kernels of structure="auto" keep sparse attributes sparse.',
        )


def _topic_map(counts: Matrix) -> tuple[Floats, Floats]:
    """The matrix and shift that give the leading components of counts, strong ones stressed."""
    rank = int(np.clip(TOPIC_NUMBERS // counts.shape[0], 32, MOST_TOPICS))
    directions = leading_directions(counts, rank, passes=1)
    scores = counts @ directions
    stress = np.sqrt(scores.std(axis=0))
    return directions * stress, scores.mean(axis=0) * stress


def _levels(column: Column) -> pd.Index | None:
    """The categories of a column, as text, or None if it holds numbers."""
    dtype = column.given.dtype
    is_declared = isinstance(dtype, pd.CategoricalDtype)
    if not is_declared and (dtype.kind in "biufmM" or _holds_numbers(column)):
        return None
    seen = column.cells.dropna().astype(str).value_counts()
    if len(seen) <= MANY_RARE_COLUMNS:  # more is free text, where case varies anyway
        column.require_one_case()
    return seen.index[seen > 1].sort_values()


def _kind(column: Column) -> InputKind | None:
    if column.given.dtype.kind in "biuf":
        return "numbers"
    return None if column.missing.all() else column.take(~column.missing).kind


def _holds_numbers(column: Column) -> bool:
    """Whether a column of text is meant as numbers or dates, even if some cannot be read."""
    cells = column.cells.dropna()
    if pd.api.types.infer_dtype(cells) in ("date", "datetime") or _spells_truths(column):
        return True
    alike = cells.astype(str).str.fullmatch(f"{NUMBER_LIKE}|{DATE_LIKE}")
    alike |= pd.to_numeric(cells, "coerce").notna()
    return bool(alike.mean() > 0.5 and cells[~alike].nunique() <= 3)


def _spells_truths(column: Column) -> bool:
    # Single letters are more often codes (F for female, N for north) than Booleans.
    text = column.cells.dropna().astype(str).str
    return column.holds_truths and not text.fullmatch("[A-Za-z]|-1").any()


def _nonzero_numbers(column: Column) -> tuple[Ints, Floats]:
    """The rows of a numeric column that are not zero, and their numbers."""
    array: Any = column.given.array
    # pandas fills a sparse column of floats with NaN where a sparse matrix had zeros.
    is_sparse = isinstance(array, pd.arrays.SparseArray) and not np.nan_to_num(array.fill_value)
    if is_sparse and not np.isinf(array.sp_values).any():
        return array.sp_index.indices, array.sp_values.astype(float)
    parsed = _as_numbers(column)
    rows = np.flatnonzero(parsed)
    return rows, parsed[rows]


def _as_numbers(column: Column) -> Floats:
    if column.given.dtype.kind in "biuf":
        parsed = column.given.to_numpy(float, na_value=np.nan)
        return column.numbers if np.isinf(parsed).any() else parsed
    if _spells_truths(column):
        return column.truths
    parsed = np.full(len(column), np.nan)
    parsed[~column.missing] = column.take(~column.missing).coordinates
    return parsed


def _counts(coded: sparse.csc_array, levels: Levels) -> Bools:
    """Which columns stay sparse: categories with many values, and a wide block of counts."""
    by_column = [0 if found is None else len(found) for found in levels.values()]
    sizes = np.repeat(by_column, _widths(levels))
    filled = np.diff(coded.indptr) / coded.shape[0]
    is_whole = (coded != coded.rint()).sum(axis=0) == 0
    is_rare = filled < np.where(is_whole, 0.95, 0.5)
    could_be = (sizes == 0) & ((coded < 0).sum(axis=0) == 0) & is_rare
    is_wide = (could_be & (filled < 0.1)).sum() > MANY_RARE_COLUMNS
    return (could_be & is_wide) | (sizes > MANY_RARE_COLUMNS)
