"""New rows as edits of the ground network. Each row is added to it alone.

A row far from the data comes with blank sites, which fill the way to it at the usual spacing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic.grounding import (
    MOST_ADDED_SITES,
    Grounding,
    Insertions,
    RuleContradiction,
    distinct_rows,
    insert_sites,
    is_homogeneous,
    is_local,
    matrix_powers,
    reads_values,
    split_step,
    transition,
    whole_ranks,
)
from mlxgp_pymc.logic.inference import Contradiction, Engine
from mlxgp_pymc.logic.network import Edits, LogTables
from mlxgp_pymc.mlxgp.gate import durations
from mlxgp_pymc.mlxgp.gate.built_ins import moved_ends, moved_links
from mlxgp_pymc.mlxgp.gate.columns import NamedColumn
from mlxgp_pymc.mlxgp.gate.neighbours import Neighbourhood
from mlxgp_pymc.mlxgp.gate.new_sites import insertions_for
from mlxgp_pymc.mlxgp.gate.settings import GateSettings
from mlxgp_pymc.mlxgp.gate.shares import ShareTerms
from mlxgp_pymc.mlxgp.gate.sites import Placement, Sites
from mlxgp_pymc.ragged import split_by

SITES_AT_ONCE, GROUNDINGS_AT_ONCE = 20_000, 200_000
# The blank sites that are grounded on each side of a row. With a transfer matrix, the step from
# the middle one stands for all the others, and its neighbours touch nothing but blank sites.
BLANKS_WITH_MATRIX, BLANKS_IF_LOCAL, BLANKS_OTHERWISE = 5, MOST_ADDED_SITES // 2, 100
# Without a matrix, longer runs are rounded down to this many binary digits, so that rows agree.
LONGEST_EXACT_RUN, DIGITS = 127, 5
FEW_BLANKS = 1000  # in all, which are grounded sooner than a matrix is found


@dataclass(frozen=True)
class NewRows:
    """Turns new rows into edits of a gate's network.

    Attributes
    ----------
    fades_to_shares, shares
        Whether the added sites are to have terms for the experts' shares, and those terms.
    splice
        Whether edits may change what auxiliary variables mean. That suits a solution, and not
        worlds that are already drawn.
    """

    grounding: Grounding
    engine: Engine
    sites: Sites
    columns: dict[str, NamedColumn]
    neighbourhood: Neighbourhood | None
    settings: GateSettings
    fades_to_shares: bool
    shares: ShareTerms | None = None
    splice: bool = False

    def answers(self, new: Table, answer: Callable[[Edits], Floats]) -> Floats:
        """(rows, ...) what `answer` gives for each row, as one case of some edits."""
        placed, grounding = self.sites.place(new), self.grounding
        between = self._steps_between(placed)
        local = all(is_local(grounding, plan) for plan in grounding.plans)
        blanks = np.minimum(between, BLANKS_IF_LOCAL if local else BLANKS_OTHERWISE)
        asked: Ints = np.arange(len(new))
        alike = asked
        is_few = between.sum() <= FEW_BLANKS and between.max() <= LONGEST_EXACT_RUN
        if (matrix := None if is_few else self._transfer_matrix(new, placed, between)) is not None:
            blanks = np.minimum(between, BLANKS_WITH_MATRIX)
        elif blanks.max() > LONGEST_EXACT_RUN and not any(
            reads_values(grounding, plan) for plan in grounding.plans
        ):
            placed, blanks = self._rounded(placed, blanks)
            asked, alike = self._distinct(new, placed, blanks)

        per_site = sum(rows.size for rows in grounding.bindings) // self.sites.count
        per_site = max(per_site, 1 if local else np.diff(self.sites.domain.starts).max())
        size, found = np.clip(GROUNDINGS_AT_ONCE // per_site, 1, SITES_AT_ONCE), []
        for batch in (
            asked[at] for at in split_by(np.cumsum(1 + blanks[asked].sum(axis=1)) // size)
        ):
            with self._naming_rows(rows := new.take(batch)):
                insertions = self._insertions(rows, placed.take(batch), blanks[batch])
                found.append(answer(self._edits(insertions, (between - blanks)[batch], matrix)))
        return np.concatenate(found)[alike]

    def grounds_whole_runs(self, new: Table) -> Bools:
        """(rows,) which come with blank sites that no transfer matrix can cross."""
        between = self._steps_between(placed := self.sites.place(new))
        return between.any(axis=1) & (self._transfer_matrix(new, placed, between) is None)

    def _steps_between(self, placed: Placement) -> Ints:
        # On any other line than that of the sites, blank ones would have no place for `near`.
        has_places = self.neighbourhood is None or self.sites.x == [self.sites.domain.name]
        return self.sites.steps_between(placed) * (self.settings.distance_counts and has_places)

    def _rounded(self, placed: Placement, blanks: Ints) -> tuple[Placement, Ints]:
        """Round the long runs, and move a row that has no short one to a whole number of steps."""
        is_long, spare = blanks > LONGEST_EXACT_RUN, np.frexp(blanks)[1] - DIGITS
        blanks = np.where(is_long, blanks >> spare << spare, blanks)
        moved = self.sites.numbers_around(placed) + (blanks + 1) * [1, -1] * placed.steps[:, None]
        is_far = (is_long | np.isnan(moved)).all(axis=1) & is_long.any(axis=1)
        numbers = np.where(is_far, np.fmin(*moved.T), placed.numbers)
        return placed._replace(numbers=numbers), blanks

    def _distinct(self, new: Table, placed: Placement, blanks: Ints) -> tuple[Ints, Ints]:
        """As `distinct_rows`, for all that the rules can see of a row."""
        seen = {*self.grounding.numbering.predicates, *(c.label for c in self.columns.values())}
        cells = [new[label].cells for label in seen if label in new]
        place = placed.series, placed.positions, placed.numbers, whole_ranks(placed.ranks)
        columns = [*place, *blanks.T, *cells]
        return distinct_rows([pd.factorize(column)[0] + 1 for column in columns], len(new))

    def _insertions(
        self, new: Table, placed: Placement, blanks: Ints, *, lone_ends: bool | None = None
    ) -> Insertions:
        insertions = insertions_for(self.grounding, self.columns, new, placed, blanks)
        if self.sites.ordered:
            lone_ends = lone_ends or self._allows_lone_ends(new, placed)
            insertions.facts.update(moved_ends(self.sites.domain, insertions, lone_ends=lone_ends))
        if self.neighbourhood is not None:
            near = self.grounding.numbering.predicates["near"]
            points = new.coordinates(self.sites.x)
            insertions.facts["near"] = moved_links(near, self.neighbourhood, insertions, points)
        if self.settings.min_durations:
            facts = durations.added_facts(self.grounding, self.settings.min_durations, insertions)
            insertions.facts[durations.NAME] = facts
        return insertions

    def _edits(self, insertions: Insertions, skipped: Ints, matrix: Floats | None) -> Edits:
        """`skipped` (cases, 2) blank sites, before and after each target, are not in its run."""
        blocks, removed = insert_sites(self.grounding, insertions, splice=self.splice)
        tables = self._share_tables(insertions)
        for side, firsts in enumerate((insertions.firsts, insertions.targets + 1)):
            if matrix is not None and len(cases := np.flatnonzero(skipped[:, side])):
                middles = firsts + BLANKS_WITH_MATRIX // 2
                crossed = np.where(skipped[:, side], middles, self.sites.domain.radix)
                _, blocks = split_step(self.grounding, blocks, crossed)
                logs = matrix_powers(matrix, skipped[cases, side] + 1)
                logs -= self.shares.site if self.shares else 0  # the second site has its own
                tables.append(LogTables(middles[cases, None] + np.arange(2), logs, cases))
        edits = self.grounding.edits(blocks, insertions.targets, removed, tables)
        first = self.sites.domain.starts[insertions.series].clip(max=self.sites.count - 1)
        added = insertions.counts * (insertions.firsts == self.sites.count)
        runs = np.column_stack([np.maximum(insertions.positions - 1, first), added])
        return replace(edits, runs=runs if self.sites.ordered else None)

    def _transfer_matrix(self, new: Table, placed: Placement, between: Ints) -> Floats | None:
        """Its logs, from a far row's blank sites; None if no row is far, or the rules have none."""
        far = np.flatnonzero(between.any(axis=1))[:1]
        if not len(far) or not all(is_homogeneous(self.grounding, p) for p in self.grounding.plans):
            return None
        blanks = BLANKS_WITH_MATRIX * (between[far] > 0)
        insertions = self._insertions(new.take(far), placed.take(far), blanks)
        try:
            blocks, _ = insert_sites(self.grounding, insertions, splice=False)
        except Contradiction:
            return None
        first = self.sites.count + int(blanks[0, 0] == 0)
        matrix = transition(self.grounding, blocks, first + BLANKS_WITH_MATRIX // 2)
        return matrix if matrix is None or self.shares is None else matrix + self.shares.site

    def _share_tables(self, insertions: Insertions) -> list[LogTables]:
        if self.shares is None:
            return []
        cases, sites = insertions.members
        marked = [(cases, sites, self.shares.site)]
        marked += [(*insertions.facts[end][:2], self.shares.end) for end in ("first", "last")]
        tables = []
        for cases, sites, logs in marked:
            added = sites >= self.sites.count
            tables.append(
                LogTables(sites[added, None], np.tile(logs, (int(added.sum()), 1)), cases[added])
            )
        return tables

    def _allows_lone_ends(self, new: Table, placed: Placement) -> bool:
        """Whether the hard rules let an unseen group's one site be both first and last."""
        unseen = np.flatnonzero(placed.series < 0)[:1]
        if not len(unseen):
            return True
        placing = [*self.sites.x, self.sites.domain.name, self.sites.domain.group_name]
        bare = Table(new.frame.iloc[unseen, new.frame.columns.isin(placing)], (), new.title)
        none = np.zeros((1, 2), np.int64)
        try:
            insertions = self._insertions(bare, placed.take(unseen), none, lone_ends=True)
            self.engine.solve().marginals_after(self._edits(insertions, none, None))
        except Contradiction:
            return False
        return True

    @contextmanager
    def _naming_rows(self, new: Table) -> Iterator[None]:
        try:
            yield
        except Contradiction as error:
            row = new.take(np.array(error.cases[:1], int))
            hard = [str(rule.place) for rule in self.grounding.rules if rule.hard]
            placed = self.sites.place(row)
            heading = (
                f"Row {row.frame.index.tolist()[0]!r} of the new rows cannot be added: with its "
                "evidence, no expert obeys the hard rules."
            )
            if placed.series[0] < 0:
                heading += " Its group is new, so it is a series of one site."
            if self._steps_between(placed).any():
                heading += " The sites between it and the data count too, with their cells empty."
            raise RuleContradiction("\n  ".join([heading, *hard[:20]])) from None
