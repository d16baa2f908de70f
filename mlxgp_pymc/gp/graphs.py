"""Covariances and features that follow a graph.

An adjacency matrix may be dense or sparse, and holds weights that are not negative.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.resources import require_memory

type Adjacency = ArrayLike | sparse.sparray | sparse.spmatrix


def undirected(adjacency: Adjacency) -> sparse.csr_array:
    """The graph without directions and self-links. A link keeps the larger of its two weights."""
    graph = sparse.csr_array(adjacency, dtype=float)
    if graph.ndim != 2 or graph.shape[0] != graph.shape[1]:
        raise ValueError(f"An adjacency matrix must be square, not of shape {graph.shape}.")
    if not (np.isfinite(graph.data) & (graph.data >= 0)).all():
        raise ValueError("The weights of an adjacency matrix must be finite and not negative.")
    upper = sparse.triu(graph.maximum(graph.T), k=1)
    return sparse.csr_array(upper + upper.T)


def projection(links: sparse.csr_array) -> sparse.csr_array:
    """Join two rows of `links`, (n, m), when they link to the same column (section 3.4)."""
    pairs = min(float((links.sum(axis=0) ** 2).sum()), float(links.shape[0]) ** 2)
    require_memory(64 * pairs, "Projecting a relation", "Use relation vectors instead.")
    return undirected((links @ links.T) > 0)


def normalised(graph: sparse.csr_array, extra_degree: float = 0.0) -> sparse.csr_array:
    """D^-1/2 A D^-1/2, with `extra_degree` added to every degree in D."""
    degree = graph.sum(axis=1) + extra_degree
    scale = sparse.diags_array(np.where(degree > 0, degree, 1.0) ** -0.5)
    return sparse.csr_array(scale @ graph @ scale)


def laplacian_kernel(adjacency: Adjacency, smoothness: float = 10.0) -> Floats:
    """The regularised Laplacian kernel (I + smoothness L)^-1, scaled to unit variances.

    Parameters
    ----------
    adjacency : (n, n)
        Directions and self-links are ignored. L is its normalised Laplacian.
    smoothness
        Near 0 the nodes are independent; the larger it is, the further correlation reaches.

    Returns
    -------
    (n, n) correlations. Nodes that no path joins are independent.
    """
    graph = undirected(adjacency)
    size = graph.shape[0]
    if not 0 <= smoothness < np.inf:
        raise ValueError(f"smoothness must be finite and not negative, not {smoothness!r}.")
    require_memory(32 * size**2, f"A graph kernel on {size:,} nodes", "Use a smaller graph.")
    precision = -smoothness * normalised(graph).toarray()
    precision[np.diag_indices(size)] = 1 + smoothness
    kernel = linalg.inv(precision, overwrite_a=True)
    sd = np.sqrt(np.diag(kernel))
    return kernel / sd / sd[:, None]


def diffuse(graph: sparse.csr_array, features: Floats, steps: int = 8, keep: float = 0.1) -> Floats:
    """Spread `features`, (n, d), over an undirected graph by personalised PageRank.

    At each step a node keeps the share `keep` of its own features. An isolated node keeps all.
    """
    step = (1 - keep) * normalised(graph + sparse.eye_array(graph.shape[0]))
    spread, kept = features, keep * features
    for _ in range(steps):
        spread = step @ spread
        spread += kept
    return spread


def short_walks(graph: sparse.csr_array, steps: int = 4, least: float = 0.004) -> sparse.csr_array:
    """Where a lazy random walk from each node is after `steps`, as sparse rows.

    Probabilities below `least` are dropped at every step, which bounds the size of a row.
    """
    size = graph.shape[0]
    walks = sparse.eye_array(size, format="csr")
    looped = graph + walks
    step = sparse.diags_array(1 / looped.sum(axis=1)) @ looped
    for _ in range(steps):
        # Filtering a few rows at a time keeps the fill-in of the product out of memory.
        blocks = (step[start : start + 2000] @ walks for start in range(0, size, 2000))
        walks = sparse.vstack([block.multiply(block >= least) for block in blocks], format="csr")
    return walks.maximum(step / steps)
