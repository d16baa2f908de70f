"""Add sites to an EXIST over a whole series, without building its chain again."""

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.grounding.algebra import CASE, Bindings, Join
from mlxgp_pymc.logic.grounding.circuits import KNOWN, Circuit, GroundLiteral, bounds, spread, take
from mlxgp_pymc.logic.grounding.ground_network import Grounding
from mlxgp_pymc.logic.grounding.incremental.insertions import Insertions
from mlxgp_pymc.logic.grounding.joins import JoinPlanner
from mlxgp_pymc.logic.grounding.plans import Plan, VariableTerm
from mlxgp_pymc.logic.grounding.truth_tables import GroundBlock
from mlxgp_pymc.logic.grounding.tseitin import OWNER, OrChain, TseitinEncoder
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.language.syntax import OR, Atom, Node, Quantified, find
from mlxgp_pymc.ragged import runs


class IncrementalEncoder(TseitinEncoder):
    """Builds circuits for edits, reusing the network's chains where a case only adds to them.

    The new instances are joined to the chain's last flag; or, with `splice`, put in next to their
    sites, which changes the later flags but keeps the edit local.

    Attributes
    ----------
    added, removed
        The definitions that splicing replaces.
    """

    def __init__(self, grounding: Grounding, insertions: Insertions, *, splice: bool) -> None:
        super().__init__(grounding.numbering.next_id)
        self.grounding, self.insertions, self.splice = grounding, insertions, splice
        self.added: list[GroundBlock] = []
        self.removed: list[Ints] = []

    def _quantify(self, planner: JoinPlanner, node: Quantified, rows: Bindings) -> Circuit:
        chain = self.grounding.chains.get((planner.plan, node.variables))
        site = growing_site(planner.plan, node, planner.universe.context)
        if chain is None or site is None:
            return super()._quantify(planner, node, rows)
        pairs = [(rows[name], codes) for name, codes in chain.rows.columns.items()]
        owners = np.full(rows.size, -1)
        known, old = Join(pairs, rows.size, chain.rows.size).rows()
        owners[known] = old

        others = np.flatnonzero(owners < 0)
        afresh = super()._quantify(planner, node, rows.take(others))
        extra = super()._quantify(
            _AmongMembers(planner, site, self.insertions), node, rows.take(known)
        )
        if self.splice:
            linked = chain.last.variables[old] != KNOWN
            spliced, ends = np.flatnonzero(linked & bounds(extra)[1]), np.flatnonzero(~linked)
            self._splice(chain, site, old[spliced], take(extra, spliced), rows.take(known[spliced]))
            extra, known = take(extra, ends), known[ends]
        parts = [
            spread(chain.last, owners),
            _placed(afresh, others, rows),
            _placed(extra, known, rows),
        ]
        return self._connect(OR, parts, rows)

    def _splice(
        self, chain: OrChain, site: str, owners: Ints, extra: Circuit, rows: Bindings
    ) -> None:
        """Pass the definition of the nearest flag to a new variable, and join `extra` to that."""
        instances, span = chain.instances, self.grounding.universe.sites.radix
        wanted = owners * span + self.insertions.positions[rows[CASE]]
        nearest = np.searchsorted(instances[OWNER] * span + instances[site], wanted)
        nearest = np.minimum(nearest, np.searchsorted(instances[OWNER], owners, "right") - 1)
        flags, copies = chain.flags[nearest], self.fresh(rows.size)
        self.define(
            flags, self._connect(OR, [GroundLiteral.of_booleans(copies), extra], rows), rows
        )

        ids = self.grounding.numbering.ids
        for index, factors in enumerate(self.grounding.network.factors):
            if factors.rule == self.grounding.definitions:
                defined = ids[factors.variables[:, 0]]
                at, old = Join([(flags, defined)], len(flags), len(defined)).rows()
                variables = np.column_stack([copies[at], ids[factors.variables[old, 1:]]])
                if len(at):
                    self.added.append(
                        GroundBlock(factors.rule, variables, factors.truth, rows.take(at))
                    )
                self.removed.append(np.column_stack([rows[CASE][at], np.full(len(at), index), old]))


class _AmongMembers(JoinPlanner):
    """Binds the variable `site` only to the sites of each case's run."""

    def __init__(self, planner: JoinPlanner, site: str, insertions: Insertions) -> None:
        super().__init__(planner.universe, planner.plan)
        self.site, self.insertions = site, insertions

    def candidates(self, rows: Bindings, node: Node, truth: bool) -> Bindings:
        if self.site not in rows.columns:
            at, sites = runs(self.insertions.firsts[rows[CASE]], self.insertions.counts[rows[CASE]])
            rows = self.leaves.in_range(self.site, rows.take(at).with_column(self.site, sites))
        return super().candidates(rows, node, truth)


def growing_site(plan: Plan, node: Quantified, context: Context) -> str | None:
    """The quantifier's site variable, if a new site leaves all its old instances as they were."""
    body = node.parts[0]
    sites = [name for name in node.variables if plan.is_site(name)]
    moves = any(term.steps and plan.is_site(term.name) for term in find(body, VariableTerm))
    derived = any(atom.predicate in context.derived for atom in find(body, Atom))
    return None if len(sites) != 1 or moves or derived or plan.quantifies_sites(body) else sites[0]


def _placed(circuit: Circuit, at: Ints, rows: Bindings) -> Circuit:
    """A circuit for the rows `at`, as one for all the rows that is false in the others."""
    source = np.full(rows.size, -1)
    source[at] = np.arange(len(at))
    return spread(circuit, source)
