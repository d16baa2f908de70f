"""Inference on a ground network: exact where it is narrow, approximate in its wide core."""

from mlxgp_pymc.logic.inference.edits import weights_after
from mlxgp_pymc.logic.inference.engine import Engine, engine_for
from mlxgp_pymc.logic.inference.questions import probability_after
from mlxgp_pymc.logic.inference.satisfiability import Contradiction, feasible_world
from mlxgp_pymc.logic.inference.solution import Solution

__all__ = [
    "Contradiction",
    "Engine",
    "Solution",
    "engine_for",
    "feasible_world",
    "probability_after",
    "weights_after",
]
