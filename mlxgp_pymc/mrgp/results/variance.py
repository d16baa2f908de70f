"""How the variance of a target's latent divides among its sources."""

from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd

from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.mrgp.matrices import dense, squared_norms
from mlxgp_pymc.mrgp.terms.structure import EntityTerm, Predictor

MOST_ROWS = 20_000
FACTORS = "pair", "latent factors"


def variance_by_source(predictor: Predictor, values: Values) -> pd.Series:
    """The variance between observations that each source has under the prior at `values`.

    A product of factors counts for the sources at its two ends, in halves. An end that is
    individual gets no share, and if both are, the product counts as "latent factors".
    """
    target, roles = predictor.target, predictor.target.observed.roles
    shares: dict[tuple[str, str], float] = defaultdict(float)
    for term in predictor.terms:
        between, _ = _variances(term, values)
        shares[_source(predictor, term)] = roles.count(term.role) * np.mean(between)
    weights = values.get(target.variable("factor_weights"), 1.0) ** 2
    ends = [
        [(term, *_variances(term, values)) for term in predictor.factor_terms if term.role == role]
        for role in (roles[0], roles[-1])
    ]
    for (left, u, u_common), (right, v, v_common) in product(*ends):
        named = (term for term in (left, right) if not term.covariance.is_individual)
        sources = [_source(predictor, term) for term in named if predictor.factors_by_source]
        variance = np.sum(weights * (u * v + u * v_common + u_common * v))
        for source in sources or [FACTORS]:
            shares[source] += variance / (len(sources) or 1)
    if predictor.pair_terms:
        some = target.subset(MOST_ROWS)
        spreads = dense(predictor.design(some.rows, some.covariates)).var(axis=0)[:-1]
        by_term = np.bincount(predictor.pair_groups, spreads)
        for pair_term, spread in zip(predictor.pair_terms, by_term, strict=True):
            shares["pair", pair_term.features.name] = pair_term.weight(values) ** 2 * spread
    if target.is_real:
        shares["pair" if len(roles) == 2 else roles[0], "noise"] = target.noise_variance(values)
    series = pd.Series(shares, name="variance", dtype=float).rename_axis(["role", "source"])
    return series.sort_values(ascending=False)


def _source(predictor: Predictor, term: EntityTerm) -> tuple[str, str]:
    name = term.loading.removeprefix(predictor.target.variable(term.role, ""))
    return term.role, name.removesuffix("_factors") if term in predictor.factor_terms else name


def _variances(term: EntityTerm, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """The parts of a term's variance that differ between entities, and that all have in common."""
    basis = term.covariance.at(values).basis
    centre = np.asarray(basis.mean(axis=0))
    common, scale = centre @ centre, np.asarray(term.weight(values)) ** 2
    return scale * max(squared_norms(basis).mean() - common, 0), scale * common
