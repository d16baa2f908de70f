"""Clusters against a transitive closure."""

import numpy as np
import pytest
from scipy import sparse

from mlxgp_pymc.mlxgp.mcmc.cluster_moves import clusters


@pytest.mark.parametrize("seed", range(20))
def test_clusters_are_connected_and_numbered_by_their_first_variable(seed):
    """A seed's draws depend on the numbering."""
    rng = np.random.default_rng(seed)
    linked, differs = rng.random((20, 20)) < 0.05, rng.random(20) < 0.7
    linked |= linked.T
    steps = linked[np.ix_(differs, differs)] + np.eye(differs.sum())
    first = (np.linalg.matrix_power(steps, 20) > 0).argmax(axis=1)
    found = clusters(sparse.csr_array(linked), differs)
    assert (found[~differs] == -1).all()
    ranks = [np.unique(each, return_inverse=True)[1] for each in (found[differs], first)]
    np.testing.assert_array_equal(*ranks)
