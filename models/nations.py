"""Nations (Xu et al. 2009, section 5.1): which countries are communist, from two examples."""

from collections.abc import Sequence
from itertools import product
from types import SimpleNamespace
from typing import Literal

import pandas as pd

import mlxgp_pymc as mx

RELATIONS = ("conferences", "timesinceally")
LEAKS = ["blocmembership0", "constitutional0"]  # Each of these reproduces the label.


def communist(data: SimpleNamespace) -> pd.Series:
    """The label of each country. `data` is what `case_studies.loaders.nations` returns."""
    return (data.features.set_index("country")["noncommunist"] == 0).rename("communist")


def training_pairs(data: SimpleNamespace) -> list[tuple[str, str]]:
    """All 40 choices of one communist country and one other."""
    label = communist(data)
    return list(product(label.index[label], label.index[~label]))


def model(
    data: SimpleNamespace,
    known: Sequence[str],
    relations: Sequence[str] = RELATIONS,
    *,
    leaks: bool = False,
    structure: Literal["auto", "paper"] = "auto",
) -> mx.MRGP:
    """The countries `known` are labelled. With `leaks`, the attributes in `LEAKS` stay in."""
    left_out = ["noncommunist"] if leaks else ["noncommunist", *LEAKS]
    links = data.relations[data.relations["value"] == 1]
    return mx.MRGP(
        entities={"country": data.features.set_index("country").drop(columns=left_out)},
        relations={
            name: mx.Relation(
                links[links["relation"] == name],
                between={"source": "country", "target": "country"},
                directed=False,
            )
            for name in relations
        },
        labels={"communist": mx.Label("country", communist(data)[list(known)])},
        structure=structure,
    )
