"""Many matrix products as a few PyTensor operations, whose number sets the time to compile."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.gp.tensors import Tensor, gather


class BlockProduct(NamedTuple):
    """total[sums] += basis @ weights[inputs].

    Attributes
    ----------
    basis : (n, r)
        Dense, sparse or symbolic.
    inputs : (r, k)
    sums : (n, k)
    """

    basis: Any
    inputs: Ints
    sums: Ints


class _Batch(NamedTuple):
    """`multiply` takes weights shaped as `inputs`, and gives values shaped as `sums`."""

    multiply: Callable[[Tensor], Tensor]
    inputs: Ints
    sums: Ints


def summed(
    products: Sequence[BlockProduct], weights: Callable[[Ints], Tensor], size: int
) -> Tensor:
    """The vector `total`, (size,). `weights` gives the weights at some places."""
    dense, scattered, batches = defaultdict(list), [], []
    for product in products:
        if isinstance(product.basis, np.ndarray):
            n, k = product.sums.shape
            dense[n.bit_length(), k].append(product)  # so that padding at most doubles the rows
        elif sparse.issparse(product.basis):
            scattered.append(product)
        else:
            batches.append(_Batch(product.basis.dot, product.inputs, product.sums))
    batches += [_stacked(alike) for alike in dense.values()]
    batches += [_cell_by_cell(scattered)] if scattered else []
    total = pt.zeros(size)
    for multiply, inputs, sums in batches:
        values = multiply(weights(inputs.ravel()).reshape(inputs.shape))
        total = gather(total, sums.ravel()).inc(values.ravel())
    return total


def padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Matrices in one stack, each filled up with zeros."""
    stack = np.zeros((len(arrays), *np.max([a.shape for a in arrays], axis=0)), arrays[0].dtype)
    for layer, array in zip(stack, arrays, strict=True):
        layer[: array.shape[0], : array.shape[1]] = array
    return stack


def _stacked(products: Sequence[BlockProduct]) -> _Batch:
    bases, inputs, sums = map(padded, zip(*products, strict=True))
    if len(products) == 1:
        bases, inputs = bases[0], inputs[0]
    return _Batch(lambda weights: pt.matmul(bases, weights), inputs, sums)


def _cell_by_cell(products: Sequence[BlockProduct]) -> _Batch:
    """PyTensor's rewrites fail on sparse constants."""
    parts = []
    for basis, inputs, sums in products:
        cells = sparse.coo_array(basis)
        repeated = cells.data.repeat(inputs.shape[1])
        parts.append((repeated, inputs[cells.col].ravel(), sums[cells.row].ravel()))
    cells, inputs, sums = map(np.concatenate, zip(*parts, strict=True))
    return _Batch(lambda weights: weights * cells, inputs, sums)
