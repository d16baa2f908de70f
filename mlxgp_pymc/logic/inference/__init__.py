"""Inference on a ground network: exact where it is narrow, approximate in its loopy subgraph."""

from mlxgp_pymc.logic.inference.edits import weights_after
from mlxgp_pymc.logic.inference.engine import Engine, Solution, engine_for, probability_after
from mlxgp_pymc.logic.inference.sat import Contradiction, feasible_world

__all__ = [
    "Contradiction",
    "Engine",
    "Solution",
    "engine_for",
    "feasible_world",
    "probability_after",
    "weights_after",
]
