"""WebKB (Xu et al. 2009, section 5.3): is a web page of the class "other"?"""

from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

import mlxgp_pymc as mx


def other(data: SimpleNamespace, university: str) -> pd.Series:
    """The label of each page of `university`. `data` is from `case_studies.loaders.webkb`."""
    pages = data.pages[data.pages["university"] == university].set_index("page_id")
    return (pages["label"] == "other").rename("other")


def word_counts(data: SimpleNamespace, pages: pd.Index) -> pd.DataFrame:
    """A sparse table with a row for each of `pages` and a column for each word."""
    words = data.words
    shape = len(data.pages), len(data.vocabulary)
    counts = sparse.csr_array((words["count"], (words["page_id"], words["word_id"])), shape)
    accessor: Any = pd.DataFrame.sparse
    return accessor.from_spmatrix(counts[np.asarray(pages)], index=pages)


def model(
    data: SimpleNamespace,
    university: str,
    known: pd.Index,
    *,
    links: bool = True,
    structure: Literal["auto", "paper"] = "auto",
) -> mx.MRGP:
    """The pages `known` are labelled. Without `links`, the model has only their words."""
    label = other(data, university)
    inside = data.links[data.links.isin(label.index).all(axis="columns")]
    hyperlinks = mx.Relation(inside, between={"source": "page", "target": "page"}, directed=True)
    return mx.MRGP(
        entities={"page": word_counts(data, label.index)},
        relations={"links": hyperlinks} if links else {},
        labels={"other": mx.Label("page", label[known])},
        structure=structure,
    )
