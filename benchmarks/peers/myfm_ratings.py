"""myFM's Gibbs sampler, with each user's films and each film's users as implicit features."""

import myfm
import numpy as np
from scipy import sparse

from benchmarks.harness import timed


def run(rows, y, held_out, user_attributes, movie_attributes, binary, iterations):
    """Fit at rank 10 and predict `held_out`. Rows are positions of a user and a film."""
    sizes = len(user_attributes), len(movie_attributes)
    rated = sparse.csr_matrix((np.ones(len(rows)), rows.T), sizes)
    blocks, groups = [], []
    for links, attributes in ((rated, user_attributes), (rated.T.tocsr(), movie_attributes)):
        implicit = sparse.diags(np.maximum(links.getnnz(axis=1), 1) ** -0.5) @ links
        parts = [sparse.eye(links.shape[0]), implicit, sparse.csr_matrix(attributes)]
        parts = [part for part in parts if part.shape[1]]
        blocks.append(sparse.hstack(parts, format="csr"))
        groups += [part.shape[1] for part in parts]

    def relational(pairs):
        return [myfm.RelationBlock(at, block) for at, block in zip(pairs.T, blocks, strict=True)]

    def fit_and_predict():
        model = (myfm.MyFMClassifier if binary else myfm.MyFMRegressor)(rank=10)
        model.fit(
            None,
            y,
            X_rel=relational(rows),
            group_shapes=groups,
            n_iter=iterations,
            n_kept_samples=iterations - 5,
        )
        return (model.predict_proba if binary else model.predict)(None, relational(held_out))

    measured = timed(fit_and_predict)
    return {"predicted": measured.value, "seconds": measured.seconds}
