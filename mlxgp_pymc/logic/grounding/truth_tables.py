"""Sort the groundings of a circuit by their truth table."""

from dataclasses import dataclass

import numpy as np

from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.grounding.algebra import Bindings, row_keys
from mlxgp_pymc.logic.grounding.circuits import (
    Circuit,
    GroundLiteral,
    bounds,
    first_uses,
    literals,
    map_literals,
    take,
)
from mlxgp_pymc.logic.inference import require_room_for
from mlxgp_pymc.logic.limits import MAX_TABLE_CELLS
from mlxgp_pymc.ragged import split_by


@dataclass(frozen=True)
class GroundBlock:
    """Groundings that share a truth table: `Factors`, before its variables are renumbered.

    Attributes
    ----------
    variables : (groundings, arity)
        Ids, as in `Numbering`.
    rows
        The constants of each grounding.
    """

    rule: int
    variables: Ints
    truth: Bools
    rows: Bindings

    @property
    def kind(self) -> tuple[int, tuple[int, ...], bytes]:
        """What tells this block from the others of its network."""
        return self.rule, self.truth.shape, self.truth.tobytes()


def tabulate(
    circuit: Circuit, rows: Bindings, rule: int, place: Place
) -> tuple[list[GroundBlock], Bools, Bools]:
    """The blocks of the undecided groundings; and which others are true, and which false."""
    true, possible = bounds(circuit)
    false, undecided = ~possible, np.flatnonzero(true != possible)
    circuit = take(circuit, undecided) if len(undecided) < rows.size else circuit
    leaves = literals(circuit)
    uses = first_uses(leaves)
    require_room_for(sum(int((first == at).sum()) for at, first in enumerate(uses)))
    pattern = [first + 1 for first in uses] + [leaf.states for leaf in leaves]

    found: dict[tuple[tuple[int, ...], bytes], tuple[Bools, list[Ints], list[Ints]]] = {}
    cells = 0
    for alike in split_by(row_keys(pattern, len(undecided))):
        truth, used = _table(circuit, leaves, [int(first[alike[0]]) for first in uses], alike[0])
        if (cells := cells + truth.size) > MAX_TABLE_CELLS:
            raise place.error(
                f"The rule's truth tables need more than the limit of {MAX_TABLE_CELLS:,} cells. "
                "Use exactly-one arguments with fewer constants."
            )
        if not used:
            (true if truth else false)[undecided[alike]] = True
            continue
        _, members, variables = found.setdefault((truth.shape, truth.tobytes()), (truth, [], []))
        members.append(undecided[alike])
        variables.append(np.column_stack([leaf.variables[alike] for leaf in used]))
    blocks = [
        GroundBlock(rule, np.concatenate(variables), truth, rows.take(np.concatenate(members)))
        for truth, members, variables in found.values()
    ]
    return blocks, true, false


def _table(
    circuit: Circuit, leaves: list[GroundLiteral], uses: list[int], row: int
) -> tuple[Bools, list[GroundLiteral]]:
    """One grounding's truth table, and a leaf for each variable on which it really depends."""
    axes = sorted(set(uses) - {-1})
    shape = [leaves[at].cardinality for at in axes]
    grids = dict(zip(axes, np.indices(shape, sparse=True), strict=True))
    use_of = {id(leaf): use for leaf, use in zip(leaves, uses, strict=True)}

    def in_every_cell(leaf: GroundLiteral) -> GroundLiteral:
        return GroundLiteral.known(grids.get(use_of[id(leaf)], 1) == leaf.states[row])

    truth = np.broadcast_to(bounds(map_literals(circuit, in_every_cell))[0], shape)
    matters = [bool((truth != truth.take([0], axis)).any()) for axis in range(len(axes))]
    truth = np.array(truth[tuple(slice(None) if kept else 0 for kept in matters)])
    return truth, [leaves[at] for at, kept in zip(axes, matters, strict=True) if kept]
