"""Inference on a ground network: exact where that is affordable, and with a known error beyond.

`choice` picks an `Engine`. Each kind has a file of its own, and rests on these:

tree_engine
    elimination, redundant_factors, junction_tree, sum_product; local_update and edits for new rows.
chain_engine
    tree_engine, for all but marginals and counts.
diagram_engine
    conjunctions, decision_diagram, sum_product; diagram_edits for new rows.
loopy_engine
    belief_propagation with message_updates; monte_carlo with ensemble and scan, for
    the moves of factor_graph, propagating_moves and difference_moves; gibbs for other samplers.
"""

# ruff: noqa: F401

from mlxgp_pymc.logic.inference.choice import engine_for, require_room_for
from mlxgp_pymc.logic.inference.edits import weights_after
from mlxgp_pymc.logic.inference.engine import Engine, Solution
from mlxgp_pymc.logic.inference.filtering import filtered_marginals
from mlxgp_pymc.logic.inference.sat import Contradiction, feasible_world
from mlxgp_pymc.logic.inference.scopes import variable_graph
