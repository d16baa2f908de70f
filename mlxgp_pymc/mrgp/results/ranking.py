"""The best partners of each entity in a relation."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mrgp.matrices import chunks
from mlxgp_pymc.mrgp.posterior import LatentPosterior
from mlxgp_pymc.mrgp.terms.structure import Predictor

SHORTLIST_MARGIN = 100
SHORTLIST_DRAWS = 50


def best_partners(
    posterior: LatentPosterior,
    predictor: Predictor,
    score: Callable[[Ints], Floats],
    end: int,
    owners: Ints,
    k: int,
    excluded: sparse.csr_array,
) -> tuple[Ints, Ints, Floats]:
    """The `k` best pairs of each of `owners`, who are at `end`, leaving out those `excluded`.

    Latent means, which one matrix product gives for all pairs, pick a shortlist. The full
    prediction, which also weighs uncertainty, then orders it.

    Returns
    -------
    rows : (m, 2)
    ranks, scores : (m,)
    """
    candidates, allowed = _shortlist(
        posterior.thinned(SHORTLIST_DRAWS), predictor, end, owners, k, excluded
    )
    pairs = np.stack(np.broadcast_arrays(owners[:, None], candidates), axis=-1)
    pairs = pairs[..., ::-1] if end else pairs
    scores = np.full(candidates.shape, -np.inf)
    scores[allowed] = score(pairs[allowed])
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    owner, rank = np.nonzero(np.take_along_axis(allowed, order, axis=1))
    return pairs[owner, order[owner, rank]], rank + 1, scores[owner, order[owner, rank]]


def _shortlist(
    posterior: LatentPosterior,
    predictor: Predictor,
    end: int,
    owners: Ints,
    k: int,
    excluded: sparse.csr_array,
) -> tuple[Ints, np.ndarray]:
    roles = predictor.target.observed.roles
    own, other = (posterior.embedding(predictor, roles[side]) for side in (end, 1 - end))
    # An owner's effect is the same for all its partners, so a one takes its place.
    own = np.concatenate(
        [np.ones_like(own[..., :1]), own[..., 1:] * posterior.signs(predictor)[:, None]], axis=2
    )
    left, right = np.hstack([*own[:, owners]]), np.hstack([*other])
    length = min(len(right), 3 * k + SHORTLIST_MARGIN)
    candidates, allowed = (
        np.empty((len(owners), length), int),
        np.empty((len(owners), length), bool),
    )
    for run in chunks(len(owners), len(right)):
        means = left[run] @ right.T
        means[excluded[owners[run]].nonzero()] = -np.inf
        candidates[run] = np.sort(np.argpartition(-means, length - 1, axis=1)[:, :length], axis=1)
        allowed[run] = np.isfinite(np.take_along_axis(means, candidates[run], axis=1))
    return candidates, allowed
