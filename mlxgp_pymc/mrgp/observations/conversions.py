"""Networks as people hold them, as tables of pairs."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Frame, is_frame, to_pandas


def from_networkx(graph: Any, value: Hashable | None, covariates: list[Hashable]) -> pd.DataFrame:
    """A row for each edge: `source`, `target` and the edge's attributes of these names."""
    if not hasattr(graph, "is_directed"):
        raise TypeError(f"Expected a networkx graph, not {type(graph).__name__}.")
    edges = list(graph.edges(data=True))
    columns: dict[Any, Any] = {
        "source": pd.Series([edge[0] for edge in edges]),
        "target": pd.Series([edge[1] for edge in edges]),
    }
    for name in [*([] if value is None else [value]), *covariates]:
        if not any(name in edge[2] for edge in edges):
            raise ValueError(f"No edge of the graph has the attribute {name!r}.")
        columns[name] = [edge[2].get(name) for edge in edges]
    return pd.DataFrame(columns)


def from_matrix(matrix: Any, columns: tuple[str, str]) -> tuple[pd.DataFrame, list[pd.Index]]:
    """A row for each cell, or each that a sparse matrix stores, and the ids along both axes."""
    if np.ndim(matrix) != 2 and not is_frame(matrix):
        raise ValueError(f"A relation's matrix needs two axes, not the shape {np.shape(matrix)}.")
    ids: list[pd.Index]
    if sparse.issparse(matrix):
        cells = sparse.coo_array(sparse.csr_array(matrix))
        ids, places, values = list(map(pd.RangeIndex, matrix.shape)), cells.coords, cells.data
    else:
        frame = _labelled(matrix) if is_frame(matrix) else pd.DataFrame(matrix)
        ids, values = [frame.index, frame.columns], frame.to_numpy().ravel()
        places = np.indices(frame.shape).reshape(2, -1)
    ends = {name: index[at] for name, index, at in zip(columns, ids, places, strict=True)}
    return pd.DataFrame(ends | {"value": values}).infer_objects(), ids


def read_similarity(matrix: Frame, title: str) -> pd.DataFrame:
    """A square frame of finite numbers, with its columns in the order of its rows."""
    frame = _labelled(matrix)
    ids = pd.Index(Column(frame.index.to_series()).cells)
    # A header that was read from a file is text, even where the index holds numbers.
    headers = frame.columns.astype(str).str.strip()
    if ids.has_duplicates or sorted(headers) != sorted(ids.astype(str)):
        raise ValueError(f"The rows and the columns of {title} must have the same ids, once each.")
    columns = dict(zip(headers, (cells for _, cells in frame.items()), strict=True))
    cells = np.column_stack([Column(columns[name]).complete().numbers for name in ids.astype(str)])
    if not (cells.diagonal().min() >= 0 and cells.trace() > 0):
        raise ValueError(f"The diagonal of {title} must be positive. Are these distances?")
    return pd.DataFrame(cells, ids)


def _labelled(matrix: Frame) -> pd.DataFrame:
    """A frame with no index has its row labels in its first column, if that is text."""
    frame = to_pandas(matrix)
    has_labels = frame is not matrix and frame.dtypes.iloc[0].kind not in "biuf"
    return frame.set_index(frame.columns[0]) if has_labels else frame
