"""Choose the solver that suits a kernel and the size of the data."""

import numpy as np

from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.solvers.dense import Dense
from mlxgp_pymc.gp.solvers.independent import Independent
from mlxgp_pymc.gp.solvers.kalman import StateSpace, is_markov
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.gp.solvers.solver import Solver
from mlxgp_pymc.gp.solvers.vecchia import Vecchia
from mlxgp_pymc.resources import require_memory
from mlxgp_pymc.wording import suggestion

CHOICES = ("auto", "exact", Dense.name, StateSpace.name, Vecchia.name)
DENSE_POINTS_PER_INPUT = 750
DENSE_MATRICES = 6  # alive at once during a scoring step


def choose_solver(kernel: Kernel | None, points: Points, wanted: str = "auto") -> type[Solver]:
    """The solver named by `wanted`; "auto" is the quickest, and "exact" the quickest exact one.

    Without a kernel there is only one.
    """
    if kernel is None and wanted in (*CHOICES, Independent.name):
        return Independent
    if kernel is None or wanted not in CHOICES:
        raise ValueError(f"solver must be one of {CHOICES}.{suggestion(wanted, CHOICES)}")
    n_inputs = points.x.shape[1]
    is_chain = is_markov(kernel) and n_inputs == 1 and points.one_per_site
    if wanted == StateSpace.name and not is_chain:
        raise ValueError(
            "The state-space solver needs a Matern or Exponential kernel and one input, "
            "with one input value at each site."
        )
    if is_chain and wanted not in (Dense.name, Vecchia.name):
        return StateSpace
    largest = int(np.bincount(points.group).max(initial=0))
    is_large = largest > DENSE_POINTS_PER_INPUT * np.clip(n_inputs, 2, 4)
    if wanted == Vecchia.name or (wanted == "auto" and is_large and kernel.has_distances):
        return Vecchia
    require_memory(
        8.0 * DENSE_MATRICES * largest**2,
        f"Exact algebra on {largest:,} points",
        "Use fit() with its default solver, a Matern kernel on one input, or fewer rows.",
    )
    return Dense
