"""Fit each component of a problem with the solver that its terms call for."""

from mlxgp_pymc.mrgp.ep.exact import fit as exact
from mlxgp_pymc.mrgp.ep.low_rank import fit as low_rank
from mlxgp_pymc.mrgp.posterior import EPPosterior
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.resources import one_blas_thread


def fit(problem: RelationalProblem, progressbar: bool) -> tuple[EPPosterior, ...]:
    """A posterior for each component."""
    with one_blas_thread():
        return tuple(
            (exact if component.solver == "exact" else low_rank).fit(component, progressbar)
            for component in problem.components
        )
