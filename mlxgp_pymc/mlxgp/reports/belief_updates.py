"""Sentences on which beliefs the data changed from what the rules and evidence imply."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.grounding import Predicate
from mlxgp_pymc.mlxgp.posterior import MixturePosterior
from mlxgp_pymc.ragged import run_starts
from mlxgp_pymc.wording import counted, label, listed, percent

NOTABLE_CHANGE = 0.2
ATOMS_NAMED = 3
LONGEST_SEQUENCE = 6


def belief_updates(posterior: MixturePosterior) -> Iterator[str]:
    """One sentence for each predicate that moved, and one for all that did not."""
    problem = posterior.problem
    numbering = problem.gate.grounding.numbering
    unknown = [
        p for p in numbering.predicates.values() if p.name != "expert" and len(numbering.keys(p))
    ]
    if not unknown:
        return
    alone, unmoved = problem.gate.rules_alone, []
    for predicate in sorted(unknown, key=lambda p: len(p.site_positions)):
        atoms = posterior.beliefs.query(predicate.name)
        before = alone.query(predicate.name)["probability"].to_numpy()
        if np.abs(atoms["probability"] - before).max() < NOTABLE_CHANGE:
            unmoved.append(predicate.name)
        else:
            yield _sequence(posterior, predicate, atoms, before) or _moves(predicate, atoms, before)
    if unmoved:
        yield f"The data change no belief about {listed(unmoved)} by as much as {_points()}."


def _sequence(
    posterior: MixturePosterior, predicate: Predicate, atoms: pd.DataFrame, before: Floats
) -> str | None:
    """Read a predicate that has one value at each site of one series as a short story."""
    sites = posterior.problem.gate.sites
    one_value_a_site = predicate.unmarked == predicate.site_positions and len(predicate.marked) == 1
    if not one_value_a_site or len(predicate.domains) != 2:
        return None
    if sites.group.any() or not sites.in_sequence or "?" in predicate.marks:
        return None
    after = atoms["probability"].to_numpy().reshape(sites.count, -1)
    path = after.argmax(axis=1)
    starts, everywhere = run_starts(path, sites.group), np.arange(sites.count)
    if len(starts) - 1 > LONGEST_SEQUENCE:
        return None
    steps = [
        f"{label(atoms.iloc[path[first], predicate.marked[0]])} from "
        f"{label(sites.table.iloc[first, -1])}"
        for first in starts[:-1]
    ]
    sure, was = (float(p.reshape(after.shape)[everywhere, path].mean()) for p in (after, before))
    return (
        f"The data read {predicate.name} as {', then '.join(steps)}: {percent(sure)} sure at the "
        f"average site, against {percent(was)} by the rules alone."
    )


def _moves(predicate: Predicate, atoms: pd.DataFrame, before: Floats) -> str:
    """Name the atoms that moved most, at no more than one site each."""
    after, arity = atoms["probability"].to_numpy(), len(predicate.domains)
    moves = np.abs(after - before)
    rows = np.argsort(-moves.round(6), kind="stable")[: np.count_nonzero(moves >= NOTABLE_CHANGE)]
    others = [at for at in range(arity) if at not in predicate.site_positions]
    named = rows[~atoms.iloc[rows, others].duplicated().to_numpy()] if others else rows[:1]
    changes = [
        f"{_atom(predicate, atoms, row)} from {percent(before[row])} to {percent(after[row])}"
        for row in named[:ATOMS_NAMED]
    ]
    if rest := len(rows) - len(changes):
        changes.append(f"{counted(rest, f'other {predicate.name} atom')} by {_points()} or more")
    return f"The data move {listed(changes)}."


def _points() -> str:
    return f"{100 * NOTABLE_CHANGE:.0f} points"


def _atom(predicate: Predicate, atoms: pd.DataFrame, row: int) -> str:
    cells = [label(atoms.iloc[row, column]) for column in range(atoms.shape[1] - 1)]
    arity = len(predicate.domains)
    text = f"{predicate.name}({', '.join(cells[:arity])})" if arity else predicate.name
    return text + "".join(f" in {atoms.columns[arity]} {cell}" for cell in cells[arity:])
