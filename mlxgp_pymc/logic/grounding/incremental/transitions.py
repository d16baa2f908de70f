"""Cross a long run of sites without evidence by powers of the rules' transfer matrix.

A step is the groundings whose earliest site is one given site. If the steps are alike, and each
shares only the leading variable of a site with the next, their product is a matrix product.
"""

from dataclasses import replace

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.grounding.algebra import CASE
from mlxgp_pymc.logic.grounding.ground_network import Grounding
from mlxgp_pymc.logic.grounding.incremental.delta import is_local
from mlxgp_pymc.logic.grounding.plans import Plan, VariableTerm
from mlxgp_pymc.logic.grounding.truth_tables import GroundBlock
from mlxgp_pymc.logic.inference import weights_after
from mlxgp_pymc.logic.language.syntax import Compared, Measurement, find


def is_homogeneous(grounding: Grounding, plan: Plan) -> bool:
    """Whether the rule spans at most one step, and is the same at all sites without evidence."""
    ranges = plan.site_ranges
    span = sum(int(np.ptp([0, *needs.steps])) for needs in ranges)
    if all(needs.pin is not None for needs in ranges):
        return span <= 1
    if any(needs.pin is not None for needs in ranges) or plan.quantifies_sites(plan.formula):
        return False
    is_short = span + len(ranges) <= 2
    return is_short and is_local(grounding, plan) and not reads_values(grounding, plan)


def reads_values(grounding: Grounding, plan: Plan) -> bool:
    """Whether the rule compares the value of a site, as `t < 10` does."""
    for compared in find(plan.formula, Compared):
        sites = sum(plan.is_site(term.name) for term in find(compared, VariableTerm))
        columns = [measurement.column for measurement in find(compared, Measurement)]
        if sites > len(columns) or grounding.universe.sites.name in columns:
            return True
    return False


def split_step(
    grounding: Grounding, blocks: list[GroundBlock], sites: Ints
) -> tuple[list[GroundBlock], list[GroundBlock]]:
    """The groundings of the step from each case's added site in `sites` (cases,), and the rest."""
    step, rest = list[GroundBlock](), list[GroundBlock]()
    for block in blocks:
        rows, inside = block.rows, np.zeros(block.rows.size, bool)
        if block.rule < grounding.definitions:
            plan = grounding.plans[block.rule]
            names = filter(plan.is_site, rows.columns)
            earliest = [rows[name] + min([0, *plan.ranges[name].steps]) for name in names]
            inside = np.min(earliest, axis=0) == sites[rows[CASE]]
        for part, kept in ((step, inside), (rest, ~inside)):
            if kept.any():
                part.append(replace(block, variables=block.variables[kept], rows=rows.where(kept)))
    return step, rest


def transition(grounding: Grounding, blocks: list[GroundBlock], site: int) -> Floats | None:
    """(states, states) the log transfer matrix from `site` to the next, in one case's `blocks`.

    It is None if the step shares any other variable with the rest.
    """
    step, rest = split_step(grounding, blocks, np.array([site]))
    inside, outside = (
        {int(v) for block in part for v in np.unique(block.variables)} for part in (step, rest)
    )
    if (inside & outside) - {site, site + 1}:
        return None
    # The network's first variable stands in for `site`, so that worlds can set it.
    step = [replace(b, variables=np.where(b.variables == site, 0, b.variables)) for b in step]
    sizes = grounding.network.cardinalities
    worlds = np.zeros((sizes[0], len(sizes)), np.int64)
    worlds[:, 0] = np.arange(sizes[0])
    edits = grounding.edits(step, np.array([site + 1]))
    logs, views = weights_after(grounding.network, edits, worlds)
    return logs[views[0]]


def matrix_powers(logs: Floats, exponents: Ints) -> Floats:
    """(exponents, states, states) the logs of powers of `exp(logs)`, each up to a constant."""
    if not exponents.any():
        identity = np.where(np.eye(len(logs)), 0.0, -np.inf)
        return np.tile(identity, (len(exponents), 1, 1))
    distinct, which = np.unique_inverse(exponents)
    halves = matrix_powers(logs, distinct // 2)
    powers, odd = _product(halves, halves), distinct % 2 == 1
    powers[odd] = _product(powers[odd], logs[None])
    return (powers - np.nan_to_num(powers.max(axis=(1, 2), keepdims=True), neginf=0))[which]


def _product(left: Floats, right: Floats) -> Floats:
    """In logs, since the entries of a high power differ by more than floats can hold."""
    product = np.full(left.shape, -np.inf)
    for k in range(left.shape[-1]):
        product = np.logaddexp(product, left[:, :, k, None] + right[:, None, k])
    return product
