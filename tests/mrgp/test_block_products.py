"""Batched products against one product at a time."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import sparse

from mlxgp_pymc.mrgp.block_products import BlockProduct, summed


@pytest.mark.parametrize("seed", range(5))
def test_the_sum_is_that_of_the_separate_products(seed):
    rng = np.random.default_rng(seed)
    weights, expected, products = rng.normal(size=30), np.zeros(20), []
    for form in [np.asarray] * 8 + [sparse.csr_array] * 2 + [pt.constant]:
        n, r, k = rng.integers(1, [8, 6, 3])
        basis = rng.normal(size=(n, r)) * (rng.random((n, r)) < 0.7)
        inputs, sums = rng.integers(30, size=(r, k)), rng.integers(20, size=(n, k))
        np.add.at(expected, sums, basis @ weights[inputs])
        products.append(BlockProduct(form(basis), inputs, sums))
    total = summed(products, lambda places: pt.constant(weights)[places], 20)
    np.testing.assert_allclose(total.eval(mode="FAST_COMPILE"), expected, atol=1e-12)
