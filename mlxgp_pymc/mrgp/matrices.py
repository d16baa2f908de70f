"""Operations that treat dense and sparse matrices alike."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from mlxgp_pymc.arrays import Floats

type Matrix = Floats | sparse.csr_array

EXACT_DIRECTIONS = 400
CHUNK_NUMBERS = 2_000_000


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


def inverse(matrix: Floats) -> tuple[Floats, float]:
    """The inverse and the log determinant of a positive definite matrix, which is overwritten."""
    root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    log_determinant = np.nan if failed else 2 * float(np.log(root.diagonal()).sum())
    if not np.isfinite(log_determinant):
        raise np.linalg.LinAlgError("A covariance matrix is not positive definite.")
    lower = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
    full = lower.T + lower
    np.fill_diagonal(full, lower.diagonal())
    return full, log_determinant


def leading_directions(matrix: Matrix, rank: int, passes: int = 2) -> Floats:
    """At most `rank` leading right singular vectors of `matrix`, (n, p), as (p, rank) columns.

    They are exact for a thin matrix, and found by seeded subspace iteration for any other.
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
