"""Operations that treat dense and sparse matrices alike."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import linalg, sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.conditioning import inverse

type Matrix = Floats | sparse.csr_array

EXACT_DIRECTIONS = 400
CHUNK_NUMBERS = 2_000_000
SPARSE_BELOW = 0.35


def dense(matrix: Matrix) -> Floats:
    """The matrix as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def squared_norms(matrix: Matrix) -> Floats:
    """The squared length of each row."""
    if isinstance(matrix, np.ndarray):
        return np.einsum("ij,ij->i", matrix, matrix)
    return matrix.power(2).sum(axis=1)


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """Each row times its factor."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None]
    return sparse.csr_array(sparse.diags_array(factors) @ matrix)


def unit_rows(matrix: Matrix) -> Matrix:
    """Each row scaled to length 1. Rows of zeros stay."""
    squares = squared_norms(matrix)
    return scale_rows(matrix, np.where(squares > 0, squares, 1.0) ** -0.5)


def side_by_side(blocks: Iterable[Floats]) -> Matrix:
    """Dense blocks as one matrix, which is sparse if most of it is zero. One is held at a time."""
    matrix = sparse.hstack([sparse.coo_array(block) for block in blocks], dtype=float)
    return matrix.tocsr() if matrix.nnz < SPARSE_BELOW * np.prod(matrix.shape) else matrix.toarray()


def weighted_gram(matrix: Matrix, weights: Floats) -> Floats:
    """X' diag(weights) X, for weights that are not negative. Sparse rows must be sorted."""
    if isinstance(matrix, np.ndarray):
        scaled = scale_rows(matrix, np.sqrt(np.maximum(weights, 0)))
        return scaled.T @ scaled
    lower = _sparse_gram(matrix.indptr, matrix.indices, matrix.data, weights, matrix.shape[1])
    return lower + np.tril(lower, -1).T


def ridge(gram: Floats, sd: Floats) -> tuple[Floats, float]:
    """The posterior covariance of weights / `sd`, and the log determinant of its inverse.

    `gram` is the data's precision, and `sd` the weights' prior standard deviations.
    """
    return inverse(np.eye(len(sd)) + sd * gram * sd[:, None])


def quadratic_forms(matrix: Matrix, middle: Floats) -> Floats:
    """The diagonal of X M X', for a symmetric M."""
    if isinstance(matrix, np.ndarray):
        return np.einsum("nr,nr->n", matrix @ middle, matrix)
    return _sparse_forms(matrix.indptr, matrix.indices, matrix.data, middle)


@jit(fastmath=True)
def _sparse_gram(starts: Ints, columns: Ints, cells: Floats, weights: Floats, width: int) -> Floats:
    lower = np.zeros((width, width))
    for row in range(len(weights)):
        for a in range(starts[row], starts[row + 1]):
            scaled, sums = weights[row] * cells[a], lower[columns[a]]
            for b in range(np.uint64(starts[row]), np.uint64(a + 1)):
                sums[np.uint32(columns[b])] += scaled * cells[b]
    return lower


@jit(fastmath=True)
def _sparse_forms(starts: Ints, columns: Ints, cells: Floats, middle: Floats) -> Floats:
    forms = np.zeros(len(starts) - 1)
    for row in range(len(forms)):
        for a in range(starts[row], starts[row + 1]):
            line, total = middle[columns[a]], 0.0
            for b in range(np.uint64(starts[row]), np.uint64(a)):
                total += line[np.uint32(columns[b])] * cells[b]
            forms[row] += cells[a] * (2 * total + line[columns[a]] * cells[a])
    return forms


def leading_directions(matrix: Matrix, rank: int, passes: int = 2) -> Floats:
    """At most `rank` leading right singular vectors of `matrix`, (n, p), as (p, rank) columns.

    They are exact for a thin matrix, and found by seeded subspace iteration for any other
    (Halko, Martinsson and Tropp 2011).
    """
    n_rows, n_columns = matrix.shape
    span = None
    if n_rows < n_columns and n_rows <= max(EXACT_DIRECTIONS, rank):
        span = linalg.qr(dense(matrix).T, mode="economic")[0]
    elif n_columns > max(EXACT_DIRECTIONS, rank + 10):
        span = np.random.default_rng(0).standard_normal((n_columns, rank + 10))
        for _ in range(passes):
            span = linalg.lu(matrix.T @ (matrix @ span), permute_l=True, check_finite=False)[0]
        span = linalg.qr(matrix.T @ (matrix @ span), mode="economic", check_finite=False)[0]
    reduced = matrix if span is None else matrix @ span
    squares, directions = np.linalg.eigh(dense(reduced.T @ reduced))
    kept = np.flatnonzero(squares > 1e-10 * squares.max(initial=0))[::-1][:rank]
    directions = directions[:, kept] if span is None else span @ directions[:, kept]
    # Eigenvectors have no sign of their own, and saved weights need the same one every time.
    return directions * np.where(np.cos(np.arange(n_columns)) @ directions < 0, -1.0, 1.0)


def chunks(count: int, numbers_per_item: float) -> Iterator[slice]:
    """Split `count` items into runs whose working arrays stay small. Yields at least one."""
    step = max(1, int(CHUNK_NUMBERS / max(numbers_per_item, 1)))
    return (slice(start, start + step) for start in range(0, max(count, 1), step))
