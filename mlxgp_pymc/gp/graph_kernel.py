"""A covariance between sites that follows the links of a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from scipy import sparse

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data import tables
from mlxgp_pymc.gp.graphs import laplacian_kernel
from mlxgp_pymc.gp.kernels import Kernel


class GraphKernel(Kernel):
    """The regularised Laplacian kernel over an expert's sites: linked sites have similar values.

    Parameters
    ----------
    links
        Two columns of site values, one row for each link, in either direction. A third column
        holds the links' weights. A site with no link is independent of all others.
    smoothness
        How far similarity reaches along the links.
    """

    has_distances = False

    def __init__(self, links: pd.DataFrame, smoothness: float = 10.0) -> None:
        if not isinstance(links, pd.DataFrame) or links.shape[1] not in (2, 3):
            raise ValueError("links is a DataFrame with two columns of sites, and perhaps weights.")
        self.links, self.smoothness = links.copy(), smoothness
        self._ends = [tables.tidy(links.iloc[:, end]) for end in (0, 1)]
        for end in self._ends:
            tables.reject_rows(end, end.isna().to_numpy(), "is missing, and a link has two ends")
        self._nodes = pd.Index(pd.concat(self._ends).unique())
        self._values: Floats = np.empty((0, 0))
        super().__init__(Lookup(self))

    @property
    def name(self) -> str:
        return "graph"

    def covering(self, sites: NDArray[Any] | None) -> "GraphKernel":
        """The kernel over the graph's nodes, `sites`, and one more node for any other site."""
        if sites is None:
            raise ValueError("A GraphKernel needs named sites: pass site= to the model.")
        if not self._nodes.isin(sites).any():
            raise ValueError(
                f"No link of the GraphKernel names a site: they hold {self._nodes[:3].tolist()}, "
                f"and the sites are like {sites[:3].tolist()}."
            )
        other = GraphKernel(self.links, self.smoothness)
        other._nodes = nodes = self._nodes.append(pd.Index(sites)).unique()
        has_weights = self.links.shape[1] == 3
        weights = tables.numbers(self.links.iloc[:, 2]) if has_weights else np.ones(len(self.links))
        pairs = (
            pd.Series(weights, [nodes.get_indexer(end) for end in self._ends])
            .groupby(level=[0, 1])
            .max()
        )
        places = tuple(pairs.index.get_level_values(end) for end in (0, 1))
        adjacency = sparse.coo_array((pairs.to_numpy(), places), shape=(len(nodes) + 1,) * 2)
        other._values = laplacian_kernel(adjacency, self.smoothness)
        return other

    def inputs_of(self, sites: NDArray[Any] | None) -> Floats:
        """Each site's node, as the one input column that this kernel takes."""
        return (self._nodes.get_indexer(pd.Index(np.asarray(sites))) % len(self._values))[
            :, None
        ].astype(float)

    def is_stationary(self, n_inputs: int) -> bool:
        return False

    def matrix(self, values: Mapping[str, Any], X: Floats, X2: Floats | None = None) -> Floats:
        return self._values[
            np.ix_(X[:, 0].astype(int), (X if X2 is None else X2)[:, 0].astype(int))
        ]

    def diagonal(self, values: Mapping[str, Any], X: Floats) -> Floats:
        return self._values.diagonal()[X[:, 0].astype(int)]

    def to_json(self) -> dict[str, Any]:
        return {"links": self.links, "smoothness": self.smoothness}


class Lookup(pm.gp.cov.Covariance):
    """A `GraphKernel` as a PyMC covariance of node numbers."""

    def __init__(self, kernel: GraphKernel) -> None:
        super().__init__(input_dim=1)
        self.kernel = kernel

    def full(self, X: Any, Xs: Any = None) -> pt.TensorVariable:
        rows, columns = (pt.cast(x[:, 0], "int64") for x in (X, X if Xs is None else Xs))
        return pt.as_tensor(self.kernel._values)[rows[:, None], columns]

    def diag(self, X: Any) -> pt.TensorVariable:
        return pt.ones(X.shape[0])
