"""The best partners of each entity in a relation."""

from collections.abc import Callable, Hashable
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.checks import require_count
from mlxgp_pymc.data.table import is_frame, to_pandas, to_series
from mlxgp_pymc.mrgp.matrices import chunks, dense
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.observations.entities import locate
from mlxgp_pymc.mrgp.observations.targets import covariates_at
from mlxgp_pymc.mrgp.posterior import LatentPosterior
from mlxgp_pymc.mrgp.results.queries import NewEntities, read_query, with_new
from mlxgp_pymc.mrgp.terms.paths import cells_at
from mlxgp_pymc.mrgp.terms.structure import Predictor

SHORTLIST_MARGIN = 100
SHORTLIST_DRAWS = 50
EVERY_PAIR_UP_TO = 500_000


class Ranker:
    """Ranks partners for the owners in the id column `per`. `score` predicts some rows."""

    def __init__(
        self,
        data: RelationalData,
        predictor: Predictor,
        posterior: LatentPosterior,
        score: Callable[..., Floats],
        per: Hashable | None,
        new: NewEntities,
    ) -> None:
        self.data, self.posterior, self.score, self.new = data, posterior, score, new
        self.observed = predictor.target.observed
        if per is not None and per not in self.observed.columns:
            raise ValueError(f"`per` must be one of {list(self.observed.columns)}, not {per!r}.")
        self.end = 0 if per is None else self.observed.columns.index(per)
        self.original, (self.predictor, known) = predictor, with_new(data, predictor, new)
        self.ids = [known[entity] for entity in self.observed.entities]

    def top(self, k: int, ids: Any, among: Any, include_known: bool) -> pd.DataFrame:
        """See `MRGPResult.top`."""
        require_count(k, "k")
        observed, end, covariates = self.observed, self.end, None
        owners = self._positions(end, ids, "`ids`")
        excluded = self.data.matrix(observed, end, observed.known & (not include_known))
        excluded.resize(len(self.ids[end]), len(self.ids[1 - end]))
        if observed.within_type:
            excluded = excluded + sparse.eye_array(excluded.shape[0])
        if is_frame(among) and all(name in to_pandas(among) for name in observed.columns):
            query = read_query(self.data, self.original, among, self.new)
            is_open = cells_at(excluded, self._ordered(query.rows)) == 0
            kept = np.flatnonzero(is_open & np.isin(query.rows[:, end], owners))
            rows, covariates = query.rows[kept], covariates_at(query.covariates, kept)
            lists = rows[:, end]
        elif observed.covariates is not None:
            raise ValueError(
                f"{observed.name!r} has covariates, so pass the pairs to rank as `among`: a frame "
                f"with the columns {[*observed.columns, *observed.covariates]}."
            )
        else:
            owners = owners[-self.predictor.added[end] :] if ids is None else owners
            among = among.index if isinstance(among, pd.DataFrame) else among
            candidates = np.unique(self._positions(1 - end, among, "`among`"))
            lists, partners = self._shortlist(owners, candidates, k, excluded)
            rows = self._ordered(np.column_stack([owners[lists], partners]))
        scores = self.score(self.predictor, rows, covariates)
        order = np.lexsort([-scores, lists])
        ranks = 1 + np.arange(len(order)) - np.searchsorted(lists[order], lists[order])
        best, name = order[ranks <= k], "mean" if observed.kind == "real" else "probability"
        ends = zip(observed.columns, self.ids, rows[best].T, strict=True)
        table = pd.DataFrame({column: known[at] for column, known, at in ends})
        return table.assign(rank=ranks[ranks <= k], **{name: scores[best]})

    def _ordered(self, pairs: Ints) -> Ints:
        """From (owner, partner) to the relation's order, or back."""
        return pairs[:, ::-1] if self.end else pairs

    def _positions(self, end: int, ids: Any, title: str) -> Ints:
        if ids is None:
            return np.arange(len(self.ids[end]))
        asked = to_series(list(ids) if isinstance(ids, set | frozenset) else ids).rename(None)
        return locate(self.ids[end], self.observed.entities[end], asked, title)

    def _shortlist(
        self, owners: Ints, partners: Ints, k: int, excluded: sparse.csr_array
    ) -> tuple[Ints, Ints]:
        """The pairs that may be among the `k` best, as places in `owners` and their partners.

        One matrix product gives what effects and factors add to every pair. Pair terms are
        costlier: unless the pairs are few, each names the partners that it favours.
        """
        predictor, end, length = self.predictor, self.end, 3 * k + SHORTLIST_MARGIN
        are_few = len(owners) * len(partners) * self.posterior.draws <= EVERY_PAIR_UP_TO
        if len(partners) <= length or not len(owners) or (predictor.pair_terms and are_few):
            places, columns = np.nonzero(dense(excluded[owners][:, partners]) == 0)
            return places, partners[columns]
        posterior, roles = self.posterior.thinned(SHORTLIST_DRAWS), self.observed.roles
        own, other = (posterior.embedding(predictor, roles[side]) for side in (end, 1 - end))
        # An owner's effect is the same for all its partners, so a one takes its place.
        factors = own[..., 1:] * posterior.signs(predictor)[:, None]
        own = np.concatenate([np.ones_like(own[..., :1]), factors], axis=2)
        left, right = np.hstack([*own[:, owners]]), np.hstack([*other[:, partners]])
        # One owner's full predictions show which partners do well with anyone.
        pairs = self._ordered(np.column_stack([np.full(len(partners), owners[0]), partners]))
        is_usual = np.argsort(np.argsort(-self.score(predictor, pairs))) < length
        found = []
        for run in chunks(len(owners), other.shape[1]):
            is_open = dense(excluded[owners[run]][:, partners]) == 0
            is_in = is_open & is_usual & bool(predictor.pair_terms or any(predictor.added))
            if predictor.terms:
                is_in |= _highest(left[run] @ right.T, is_open, length)
            nearby = (term.features.near(end, owners[run]) for term in predictor.pair_terms)
            for near in chain.from_iterable(nearby):
                n_new = other.shape[1] - near.shape[1]
                weights = np.pad(dense(near), ((0, 0), (0, n_new)))[:, partners]
                is_in |= _highest(weights, is_open & (weights != 0), length)
            places, columns = np.nonzero(is_in)
            found.append((run.start + places, partners[columns]))
        places, chosen = map(np.concatenate, zip(*found, strict=True))
        return places, chosen


def _highest(weights: Floats, allowed: Bools, length: int) -> Bools:
    """In each row, the `length` highest `weights` among those `allowed`."""
    crowded, marks = np.flatnonzero(allowed.sum(axis=1) > length), allowed.copy()
    costs = np.where(allowed[crowded], -weights[crowded], np.inf)
    marks[crowded] = False
    marks[crowded[:, None], np.argpartition(costs, length - 1, axis=1)[:, :length]] = True
    return marks
