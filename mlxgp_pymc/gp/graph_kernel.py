"""A covariance between sites that follows the links of a graph."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from scipy import sparse

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Frame, is_frame, to_pandas
from mlxgp_pymc.gp.graphs import laplacian_kernel
from mlxgp_pymc.gp.tensors import Tensor


class SelfCombining(pm.gp.cov.BaseCovariance):
    """PyMC combines only covariances that know their inputs, so these do it themselves."""

    __array_ufunc__ = None

    def __add__(self, other: Any) -> Any:
        return Combined(operator.add, [self, other])

    def __mul__(self, other: Any) -> Any:
        return Combined(operator.mul, [self, other])


class Combined(SelfCombining):
    """The sum or product of two `factors`, each a covariance or a number."""

    def __init__(self, operation: Callable[[Any, Any], Any], factors: list[Any]) -> None:
        self.operation, self.factors = operation, factors

    def __call__(self, X: Any, Xs: Any = None, diag: bool = False) -> Tensor:
        base = pm.gp.cov.BaseCovariance
        return self.operation(*(f(X, Xs, diag) if isinstance(f, base) else f for f in self.factors))


class GraphKernel(SelfCombining):
    """The regularised Laplacian kernel over an expert's sites: linked sites have similar values.

    It can be added to, or multiplied by, a PyMC covariance of the inputs. As a covariance, it
    reads each row's node from a last input column.

    Parameters
    ----------
    links
        Two columns of site values, one row for each link, in either direction. A third column
        holds the links' weights. A site with no link is independent of all others.
    smoothness
        How far similarity reaches along the links.
    """

    def __init__(self, links: Frame, smoothness: float = 10.0) -> None:
        table = to_pandas(links).copy() if is_frame(links) else pd.DataFrame()
        if table.shape[1] not in (2, 3):
            raise ValueError("links is a DataFrame with two columns of sites, and perhaps weights.")
        self.links, self.smoothness = table, smoothness
        columns = [Column(values) for _, values in table.items()]
        for end in columns[:2]:
            end.reject(end.missing, "is missing, and a link has two ends")
        self._ends = [end.cells for end in columns[:2]]
        self._weights = columns[2].numbers if columns[2:] else np.ones(len(table))
        self._nodes = pd.Index(pd.concat(self._ends).unique())

    def numbering(self, sites: NDArray[Any] | None) -> pd.Index:
        """The graph's nodes, then the other `sites`. Any site beyond these is node -1."""
        if sites is None:
            raise ValueError("A GraphKernel needs named sites: pass site= to the model.")
        if not self._nodes.isin(sites).any():
            raise ValueError(
                f"No link of the GraphKernel names a site: they hold {self._nodes[:3].tolist()}, "
                f"and the sites are like {sites[:3].tolist()}."
            )
        return self._nodes.append(pd.Index(sites)).unique()

    def between(self, rows: Floats, columns: Floats) -> Floats:
        """The covariance between two lists of nodes, (n, m)."""
        places = (np.minimum(each.astype(int), len(self._nodes)) for each in (rows, columns))
        return np.where(rows[:, None] == columns, 1.0, self._correlation[np.ix_(*places)])

    def full(self, X: Any, Xs: Any = None) -> Tensor:
        rows, columns = (pt.cast(x[:, -1], "int64") for x in (X, X if Xs is None else Xs))
        first, second = (pt.minimum(each, len(self._nodes)) for each in (rows, columns))
        linked = pt.constant(self._correlation, name=GraphKernel.__name__)[first[:, None], second]
        return pt.switch(pt.eq(rows[:, None], columns), 1.0, linked)

    def diag(self, X: Any) -> Tensor:
        return pt.ones(X.shape[0])

    @cached_property
    def _correlation(self) -> Floats:
        """Between the nodes, with a last row and column of zeros for the sites that are none."""
        ends = [self._nodes.get_indexer(end) for end in self._ends]
        pairs = pd.Series(self._weights, ends).groupby(level=[0, 1]).max()
        places = tuple(pairs.index.get_level_values(end) for end in (0, 1))
        adjacency = sparse.coo_array((pairs.to_numpy(), places), shape=(len(self._nodes),) * 2)
        return np.pad(laplacian_kernel(adjacency, self.smoothness), (0, 1))
