"""How the variance of a target's latent divides among its sources."""

import numpy as np
import pandas as pd

from mlxgp_pymc.mrgp.matrices import dense, squared_norms
from mlxgp_pymc.mrgp.observations.targets import Values
from mlxgp_pymc.mrgp.terms.structure import EntityTerm, Predictor

MOST_ROWS = 20_000


def variance_by_source(predictor: Predictor, values: Values) -> pd.Series:
    """The variance between observations that each source has under the prior at `values`."""
    target, roles, shares = predictor.target, predictor.target.observed.roles, {}
    for term in predictor.terms:
        between, _ = _variances(term, values)
        name = term.loading.removeprefix(target.variable(term.role, ""))
        shares[term.role, name] = roles.count(term.role) * np.mean(between)
    if predictor.rank:
        (u, u_common), (v, v_common) = (
            np.sum(
                [_variances(term, values) for term in predictor.factor_terms if term.role == role],
                axis=0,
            )
            for role in roles
        )
        weights = values.get(target.variable("factor_weights"), 1.0) ** 2
        shares["pair", "latent factors"] = np.sum(weights * (u * v + u * v_common + u_common * v))
    if predictor.pair_terms:
        design = dense(predictor.design(target.subset(MOST_ROWS).rows))
        spreads = np.bincount(predictor.pair_groups, design.var(axis=0))
        for pair_term, spread in zip(predictor.pair_terms, spreads, strict=True):
            shares["pair", pair_term.features.name] = values[pair_term.loading] ** 2 * spread
    if target.is_real:
        shares["pair" if target.observed.is_relation else roles[0], "noise"] = (
            target.noise_variance(values)
        )
    series = pd.Series(shares, name="variance", dtype=float).rename_axis(["role", "source"])
    return series.sort_values(ascending=False)


def _variances(term: EntityTerm, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """The parts of a term's variance that differ between entities, and that all have in common."""
    basis = term.covariance.at(values).basis
    centre = np.asarray(basis.mean(axis=0))
    common, scale = centre @ centre, np.asarray(term.weight(values)) ** 2
    return scale * max(squared_norms(basis).mean() - common, 0), scale * common
