"""How users describe their relations and labels."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from narwhals.typing import IntoSeries

from mlxgp_pymc.data.table import Frame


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
    """

    table: Frame = field(repr=False)
    between: Mapping[Hashable, str]
    value: Hashable | None = None
    _: KW_ONLY
    directed: bool | None = None
    unlisted: Literal["unknown", "false"] = "unknown"
    kind: Literal["binary", "real"] | None = None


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
    values: IntoSeries | Frame = field(repr=False)
    _: KW_ONLY
    kind: Literal["classes", "real"] | None = None
    by_class: bool | None = None


def check_choice(value: object, choices: tuple[str | None, ...], what: str) -> None:
    """Raise an error that lists the `choices` unless `value` is one of them."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        listed = " or ".join(f'"{choice}"' for choice in choices if choice)
        raise ValueError(f"{what} must be {listed}, not {value!r}.")
