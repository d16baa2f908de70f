"""Say what a network's variables mean, so that saved worlds outlive a change to grounding."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.grounding.explanations import describe_atoms, describe_variables
from mlxgp_pymc.logic.grounding.ground_network import Grounding


def describe_numbering(grounding: Grounding) -> dict[str, Any]:
    """What the entries of a world stand for.

    Returns
    -------
    dict
        "variables" names those after the leading predicate's and before the auxiliary ones.
        "states" names the states of each marked predicate. "definitions" is a checksum of the
        factors that define the auxiliary variables.
    """
    numbering, dialect = grounding.numbering, grounding.program.dialect
    variables, states, checksum = [], {}, hashlib.sha256()
    for name, predicate in numbering.predicates.items():
        keys, true_states = numbering.keys(predicate), predicate.atom_states
        if name != grounding.universe.context.leading:
            variables += describe_variables(predicate, keys, dialect)
        if predicate.marked and len(keys):
            atoms = predicate.arguments(np.zeros_like(true_states), true_states)
            states[name] = describe_atoms(
                predicate, atoms, len(true_states), dialect, blank=predicate.unmarked
            )
    for block in grounding.network.factors:
        if block.rule == len(grounding.plans):
            checksum.update(block.variables.astype("<i8").tobytes() + block.truth.tobytes())
    return {"variables": variables, "states": states, "definitions": checksum.hexdigest()}


def renumber(grounding: Grounding, saved: Mapping[str, Any], worlds: Ints) -> Ints:
    """Worlds (..., variables) in the numbering that `saved` describes, in that of `grounding`.

    What `saved` leaves out is taken to be unchanged. A variable that the worlds lack, or whose
    definition may differ, gets the state -1.
    """
    numbering, current = grounding.numbering, describe_numbering(grounding)
    saved = {**current, **saved}
    if saved == current and worlds.shape[-1] == len(numbering.ids):
        return worlds
    first = len(numbering.keys(numbering.predicate(str(grounding.universe.context.leading))))
    moved = first + _positions(saved["variables"], current["variables"])
    restored = np.full((*worlds.shape[:-1], len(numbering.ids)), -1)
    restored[..., np.r_[:first, moved]] = worlds[..., : first + len(moved)]
    for name, states in saved["states"].items():
        predicate = numbering.predicates[name]
        variables = numbering.variables(predicate, numbering.keys(predicate))
        codes = np.r_[
            _positions(states, current["states"].get(name, [])), predicate.false_state, -1
        ]
        restored[..., variables] = codes[restored[..., variables]]
    return restored


def _positions(saved: list[str], current: list[str]) -> Ints:
    position = {name: at for at, name in enumerate(current)}
    if lost := [name for name in saved if name not in position]:
        raise ValueError(f"The saved draws hold {lost[0]}, which the rules do not ground.")
    return np.array([position[name] for name in saved], np.int64)
