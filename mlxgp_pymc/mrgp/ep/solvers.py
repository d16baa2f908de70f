"""Fit each component of a problem with the solver that its terms call for."""

from collections.abc import Mapping

from mlxgp_pymc.mrgp.ep.exact import fit as exact
from mlxgp_pymc.mrgp.ep.low_rank import fit as low_rank
from mlxgp_pymc.mrgp.posterior import EPPosterior, LatentPosterior
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.resources import one_blas_thread


def fit(
    problem: RelationalProblem, starts: Mapping[str, LatentPosterior]
) -> tuple[EPPosterior, ...]:
    """A posterior for each component. The low-rank solver can begin at `starts`, by target."""
    posteriors: list[EPPosterior] = []
    with one_blas_thread():
        for component in problem.components:
            if component.solver == "exact":
                posteriors.append(exact.fit(component))
            else:
                start = starts.get(component.predictors[0].target.name)
                posteriors.append(low_rank.fit(component, start))
    return tuple(posteriors)
