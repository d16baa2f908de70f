"""How users describe their relations and labels."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import pandas as pd
from scipy import sparse

from mlxgp_pymc.data.table import Frame, Series
from mlxgp_pymc.mrgp.observations import conversions


@dataclass(frozen=True, eq=False)
class Relation:
    """A table of pairs of entities.

    Parameters
    ----------
    table
        One row for each pair. Rows that repeat a pair are separate observations of it, but the
        mirror image of a row of an undirected relation is the same observation.
    between
        The two id columns, each with its entity type. A directed link runs from the first to
        the second.
    value
        The column to predict: true or false, or a real number. An empty cell is unknown.
        Without it, the table lists the links that exist.
    directed
        Whether the order of a pair matters. Required when both ends have the same type.
    unlisted
        What a pair with no row is: "unknown", or "false". A list of links can be predicted only
        with "false".
    kind
        "binary" or "real". By default the values decide.
    covariates
        Columns that describe the pair, read as attributes are. Rows to predict have them too.
    """

    table: Frame = field(repr=False)
    between: Mapping[Any, str]
    value: Hashable | None = None
    _: KW_ONLY
    directed: bool | None = None
    unlisted: Literal["unknown", "false"] = "unknown"
    kind: Literal["binary", "real"] | None = None
    covariates: Sequence[Hashable] = ()
    # The ids at each end, if the source names some that are in no pair.
    _ids: Sequence[pd.Index] = field(default=(), repr=False)

    @classmethod
    def from_networkx(
        cls, graph: Any, entity: str, value: Hashable | None = None, **options: Any
    ) -> "Relation":
        """The edges of a graph whose nodes are of the type `entity`.

        The id columns are `source` and `target`. `value` and `covariates` name attributes of the
        edges. Without a `value`, unlisted pairs are false by default.
        """
        table = conversions.from_networkx(graph, value, as_list(options.get("covariates", ())))
        unlisted = "false" if value is None else "unknown"
        defaults = {"directed": graph.is_directed(), "unlisted": unlisted}
        nodes = pd.Index(list(graph), tupleize_cols=False)
        between = {"source": entity, "target": entity}
        return cls(table, between, value, _ids=(nodes, nodes), **defaults | options)

    @classmethod
    def from_matrix(cls, matrix: Any, between: tuple[str, str], **options: Any) -> "Relation":
        """The cells of a DataFrame, an array or a SciPy matrix, whose axes are the types `between`.

        The id columns are named as the types, or `source` and `target` if there is one. NaN is
        unknown. So is a cell that a sparse matrix does not store, unless it stores only ones.
        Within one type, an empty diagonal is left out, and a symmetric matrix is undirected.
        """
        if isinstance(between, str) or len(between) != 2:
            raise ValueError(f"`between` names the types of rows and columns, not {between!r}.")
        first, second = between
        columns = ("source", "target") if first == second else (first, second)
        table, ids = conversions.from_matrix(matrix, columns)
        defaults: dict[str, Any] = {"value": "value"}
        if sparse.issparse(matrix) and table["value"].isin([0, 1]).all():
            defaults = {"value": None if table["value"].all() else "value", "unlisted": "false"}
        if first == second:
            is_filled = table["value"].fillna(0).astype(bool)
            table = table[(table["source"] != table["target"]) | is_filled]
            mirrored = table.rename(columns={"source": "target", "target": "source"})
            defaults["directed"] = len(table.merge(mirrored)) < len(table)
        return cls(table, dict(zip(columns, between, strict=True)), _ids=ids, **defaults | options)


def as_list(names: Sequence[Hashable]) -> list[Hashable]:
    return [names] if isinstance(names, str) else list(names)


@dataclass(frozen=True, eq=False)
class Label:
    """A property that is known for some entities of one type.

    Parameters
    ----------
    entity
        The entity type.
    values
        A Series by id, or a frame of two columns: the id and the value. A series of polars or
        Arrow follows the entity table's rows. An absent or missing value is unlabelled.
    kind
        "classes" or "real". By default text, Booleans and a few distinct whole numbers are
        classes, and other numbers are real.
    by_class
        Whether the examples were chosen class by class, so that their counts do not show how
        common each class is. Predictions then use shares estimated from the unlabelled entities.
        By default this is assumed to the degree that three or more classes have equal counts.
    """

    entity: str
    values: Series | Frame = field(repr=False)
    _: KW_ONLY
    kind: Literal["classes", "real"] | None = None
    by_class: bool | None = None


def check_choice(value: object, choices: tuple[str | None, ...], what: str) -> None:
    """Raise an error that lists the `choices` unless `value` is one of them."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        listed = " or ".join(f'"{choice}"' for choice in choices if choice)
        raise ValueError(f"{what} must be {listed}, not {value!r}.")
