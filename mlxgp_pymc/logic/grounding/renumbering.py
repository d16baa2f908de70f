"""Say what a network's variables mean, so that saved worlds outlive a change to grounding."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.grounding.explanations import describe_atoms
from mlxgp_pymc.logic.grounding.ground_network import Grounding


def describe_numbering(grounding: Grounding) -> dict[str, Any]:
    """What the variables' names leave unsaid.

    That is the name of each state of each marked predicate, and a checksum of the factors that
    define the auxiliary variables.
    """
    states, checksum, dialect = {}, hashlib.sha256(), grounding.program.dialect
    for name, predicate in grounding.numbering.predicates.items():
        if predicate.marked and len(grounding.numbering.keys(predicate)):
            true = predicate.atom_states
            atoms = predicate.arguments(np.zeros_like(true), true)
            states[name] = describe_atoms(predicate, atoms, len(true), dialect, predicate.unmarked)
    for block in grounding.network.factors:
        if block.rule == grounding.definitions:
            checksum.update(block.variables.astype("<i8").tobytes() + block.truth.tobytes())
    return {"states": states, "definitions": checksum.hexdigest()}


def renumber(
    grounding: Grounding, saved: Mapping[str, Any], worlds: Ints, names: Sequence[str]
) -> Ints:
    """Saved `worlds` (..., variables) in the numbering of `grounding`.

    `names` are those of their variables after the leading predicate's, and `saved` comes from
    `describe_numbering`; what it leaves out is taken to be unchanged. A variable that the worlds
    lack, or whose definition may differ, gets the state -1.
    """
    numbering, first = grounding.numbering, worlds.shape[-1] - len(names)
    current, current_names = describe_numbering(grounding), grounding.variable_names(first)
    saved = {**current, **saved}
    if saved == current and list(names) == current_names:
        return worlds
    atoms = [name for name in names if not re.fullmatch(r"auxiliary \d+", name)]
    moved = np.r_[:first, first + _positions(atoms, current_names)]
    restored = np.full((*worlds.shape[:-1], len(numbering.ids)), -1)
    restored[..., moved] = worlds[..., : len(moved)]
    for name, states in saved["states"].items():
        codes, predicate = (
            _positions(states, current["states"].get(name, [])),
            numbering.predicate(name),
        )
        variables = numbering.variables(predicate, numbering.keys(predicate))
        restored[..., variables] = np.r_[codes, predicate.false_state, -1][restored[..., variables]]
    return restored


def _positions(saved: list[str], current: list[str]) -> Ints:
    position = {name: at for at, name in enumerate(current)}
    if lost := [name for name in saved if name not in position]:
        raise ValueError(f"The saved draws hold {lost[0]}, which the rules do not ground.")
    return np.array([position[name] for name in saved], np.int64)
